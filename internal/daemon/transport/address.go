package transport

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// maxAddressBytes leaves room for the rest of a member's gossiped description.
const maxAddressBytes = 260

// CheckAddress returns an error unless address is a HOST:PORT that can be dialled.
func CheckAddress(address string) error {
	host, port, err := net.SplitHostPort(address)
	if err != nil || host == "" || len(address) > maxAddressBytes || strings.ContainsFunc(host, notInHost) {
		return fmt.Errorf("address %q is not HOST:PORT (an IPv6 host goes in brackets)", address)
	}
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return fmt.Errorf("address %q needs a port from 1 to 65535", address)
	}
	return nil
}

// CheckAddresses finds what is wrong with a member's --listen, --advertise and --join, without binding anything.
func CheckAddresses(listen, advertise string, join []string) error {
	_, portText, _ := net.SplitHostPort(listen)
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return fmt.Errorf("listen address %q is not HOST:PORT (an IPv6 host goes in brackets)", listen)
	}
	for _, address := range join {
		if err := CheckAddress(address); err != nil {
			return fmt.Errorf("--join: %w", err)
		}
	}
	_, err = advertised(Config{Listen: listen, Advertise: advertise}, &net.TCPAddr{Port: max(int(port), 1)})
	return err
}

func notInHost(r rune) bool {
	letterOrDigit := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
	return !letterOrDigit && !strings.ContainsRune(".-_:%", r)
}

// CheckLoopback returns an error unless every address names this machine alone,
// as --insecure demands. Empty addresses are skipped. The only name accepted is
// localhost, since what another resolves to can change.
func CheckLoopback(addresses ...string) error {
	for _, address := range addresses {
		host := hostOf(address)
		ip, err := netip.ParseAddr(host)
		if address == "" || strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback() {
			continue
		}
		return fmt.Errorf("--insecure allows only loopback addresses such as 127.0.0.1, and %q is not one; use --credentials to reach other machines", address)
	}
	return nil
}

// Resolve returns the IP:PORT forms of a HOST:PORT, IPv4 first.
func Resolve(ctx context.Context, address string) ([]netip.AddrPort, error) {
	if err := CheckAddress(address); err != nil {
		return nil, err
	}
	host, portText, _ := net.SplitHostPort(address)
	port, _ := strconv.ParseUint(portText, 10, 16)
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return nil, err
	}
	resolved := make([]netip.AddrPort, len(ips))
	for i, ip := range ips {
		resolved[i] = netip.AddrPortFrom(ip.Unmap(), uint16(port))
	}
	slices.SortFunc(resolved, netip.AddrPort.Compare)
	return slices.Compact(resolved), nil
}

// hostOf accepts HOST:PORT or HOST alone.
func hostOf(address string) string {
	if host, _, err := net.SplitHostPort(address); err == nil {
		return host
	}
	return strings.Trim(address, "[]")
}

func advertised(cfg Config, bound *net.TCPAddr) (string, error) {
	address := cfg.Advertise
	if address == "" {
		address = hostOf(cfg.Listen)
	}
	if _, port, err := net.SplitHostPort(address); err != nil || port == "0" {
		address = net.JoinHostPort(hostOf(address), strconv.Itoa(bound.Port))
	}
	if host := hostOf(address); host == "" || net.ParseIP(host).IsUnspecified() {
		return "", fmt.Errorf("other members cannot connect to %s; say where they reach this one with --advertise HOST:PORT", address)
	}
	if err := CheckAddress(address); err != nil {
		return "", fmt.Errorf("--advertise: %w", err)
	}
	return address, nil
}

// withResolvedKeys makes a route for a name apply to gossip too, which knows
// peers only by IP.
func withResolvedKeys(routes map[string]string) map[string]string {
	all := map[string]string{}
	for from, to := range routes {
		ctx, cancel := context.WithTimeout(context.Background(), handshakeTimeout)
		resolved, _ := Resolve(ctx, from) // a name that only the route knows is fine
		cancel()
		for _, ip := range resolved {
			all[ip.String()] = to
		}
	}
	maps.Copy(all, routes)
	return all
}
