package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"net/http"
	"os"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
)

// as returns a rig whose client and commands are those of a user who is no admin, on a secure cluster.
func (r *rig) as(user string) *rig {
	other, config := *r, r.ClientConfig()
	other.token = must(r.client.CreateToken(r.ctx, &api.CreateTokenRequest{User: user}))(r).Secret
	config.Token = other.token
	other.client = must(client.New(config))(r)
	r.Cleanup(other.client.Close)
	return &other
}

// post makes one call in JSON as the rig's user, and returns the answer's body.
func (r *rig) post(method, body string) string {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(r.ClientConfig().CAFile))(r))
	web := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
	request := must(http.NewRequestWithContext(r.ctx, http.MethodPost, "https://"+r.Servers[0].Address+"/jobtracker.v1."+method, strings.NewReader(body)))(r)
	request.Header = http.Header{"Content-Type": {"application/json"}, "Authorization": {"Bearer " + r.token}}
	response := must(web.Do(request))(r)
	defer response.Body.Close()
	return string(must(io.ReadAll(response.Body))(r))
}
