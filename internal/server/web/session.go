package web

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/lazy"
	"example.com/jobtracker/internal/base/textfile"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/model/api/apiconnect"
)

const (
	sessionLife = 7 * 24 * time.Hour
	// transferLife is how long after its last update a page can carry its session to another server.
	transferLife = 2 * time.Minute
	// What an encrypted session is for. One cannot stand in for the other.
	forCookie, forTransfer = "cookie", "pass"
)

var errNoLogin = refuse(connect.CodeUnauthenticated, "")

// Sessions is what logging in needs of a server.
type Sessions interface {
	SessionKey() []byte
	// SessionMark returns what a new session shows the API beside its token. The API refuses it once the token has logged out.
	SessionMark(tokenID string) string
	CanEndSessions() bool
}

// session is what a cookie holds. It is encrypted with the servers' key, so any server can open it, and a browser never keeps a token that the API would take.
type session struct {
	Token string `json:"token"`
	Mark  string `json:"mark"`
	// CSRF is in each of the session's forms.
	CSRF    string    `json:"csrf"`
	Expires time.Time `json:"expires"`
	// TransferExpires is set only in a transfer.
	TransferExpires time.Time `json:"pass_expires,omitzero"`
}

func (u *ui) cipher() cipher.AEAD {
	key := sha256.Sum256(u.Sessions.SessionKey())
	block, _ := aes.NewCipher(key[:]) // The key has a valid size.
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}

func (u *ui) encrypt(s session, purpose string) string {
	plain, _ := json.Marshal(s) // Strings and times of this era always encode.
	return base64.RawURLEncoding.EncodeToString(u.cipher().Seal(nil, nil, plain, []byte(purpose)))
}

func (u *ui) decrypt(text, purpose string) (session, bool) {
	sealed, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil {
		return session{}, false
	}
	var s session
	plain, err := u.cipher().Open(nil, nil, sealed, []byte(purpose))
	if now := time.Now(); err != nil || json.Unmarshal(plain, &s) != nil || s.Mark == "" || now.After(s.Expires) || purpose == forTransfer && now.After(s.TransferExpires) {
		return session{}, false
	}
	return s, true
}

// cookieName differs between clusters, since cookies do not tell a host's ports apart.
func (u *ui) cookieName() string {
	sum := sha256.Sum256(append([]byte("cookie name "), u.Sessions.SessionKey()...))
	return fmt.Sprintf("__Host-jobtracker-%x", sum[:4])
}

// setCookie is Lax, so that a tracking URL in a mail or a chat opens without a login.
func (v *visit) setCookie(value string, maxAge int) {
	http.SetCookie(v.w, &http.Cookie{Name: v.cookieName(), Value: value, MaxAge: maxAge, Path: "/", Secure: true, HttpOnly: true, SameSite: http.SameSiteLaxMode})
}

// transfer lets a page log in at another server, to which the browser would not send this one's cookie. Its form field is "pass".
// While a logout cannot be recorded there is none, so that dropping the one cookie ends the session.
func (v *visit) transfer() string {
	if v.session.CSRF == "" || !v.Sessions.CanEndSessions() {
		return ""
	}
	s := v.session
	s.TransferExpires = time.Now().Add(transferLife)
	return v.encrypt(s, forTransfer)
}

func (v *visit) identify() error {
	if !v.secure() {
		return nil
	}
	if token := auth.Bearer(v.r.Header); token != "" {
		v.session.Token = token
	} else if cookie, err := v.r.Cookie(v.cookieName()); err == nil {
		v.session, _ = v.decrypt(cookie.Value, forCookie)
	}
	return v.checkToken()
}

func (v *visit) checkToken() error {
	if v.session.Token == "" {
		return errNoLogin
	}
	answer, err := call[api.GetCallerResponse](v.r.Context(), v, apiconnect.AccessServiceGetCallerProcedure, &api.GetCallerRequest{Stale: true})
	v.caller = answer.GetToken()
	return err
}

var errForeignForm = refuse(connect.CodePermissionDenied, "this form did not come from a page of your session, so nothing was changed; load the page again")

func (v *visit) parseForm() error {
	if err := v.r.ParseForm(); err != nil {
		return refuse(connect.CodeInvalidArgument, "the form is malformed, or larger than %d KiB", maxFormBytes>>10)
	}
	return nil
}

func (v *visit) checkForm() error {
	if err := v.parseForm(); err != nil {
		return err
	}
	if v.origins.Check(v.r) != nil || subtle.ConstantTimeCompare([]byte(v.r.PostFormValue("csrf")), []byte(v.session.CSRF)) != 1 {
		return errForeignForm
	}
	return nil
}

var ownPage = lazy.Regexp(`^/((jobs|logs|schedules|queues|nodes|cluster)(/\w[\w.-]*)?)?([?#][!-~]*)?$`)

// nextPage returns where a form asks to go afterwards, if that is one of these pages.
func (v *visit) nextPage(otherwise string) string {
	if next := v.r.FormValue("next"); ownPage().MatchString(next) && !strings.Contains(next, `\`) {
		return next
	}
	return otherwise
}

func (v *visit) redirect(path string) error {
	v.w.Header().Set("Location", path)
	v.w.WriteHeader(http.StatusSeeOther)
	return nil
}

func (v *visit) loginForm() error {
	if v.identify() == nil {
		return v.redirect(v.nextPage("/"))
	}
	problem := ""
	if v.r.URL.Query().Has("code") {
		problem = "that link works only once; log in with the token that was printed beside it"
	}
	v.showLogin(http.StatusOK, problem)
	return nil
}

func (v *visit) showLogin(status int, problem string) {
	next := v.nextPage("/")
	if v.r.Method == http.MethodGet && ownPage().MatchString(v.r.URL.RequestURI()) {
		next = v.r.URL.RequestURI()
	}
	v.self, v.caller, v.session = nil, nil, session{}
	v.render(status, "login", page{Title: "Log in", Body: struct{ Problem, Next string }{problem, next}})
}

func (v *visit) logIn() error {
	if !v.secure() {
		return v.redirect(v.nextPage("/"))
	}
	if err := v.parseForm(); err != nil {
		return err
	}
	start := v.startWithToken
	if v.r.PostForm.Has("pass") {
		start = v.startWithTransfer
	}
	if err := start(); statusOf(err) == http.StatusUnauthorized {
		v.showLogin(http.StatusBadRequest, messageOf(err))
		return nil
	} else if err != nil {
		return err
	}
	v.setCookie(v.encrypt(v.session, forCookie), int(time.Until(v.session.Expires).Seconds())+1)
	return v.redirect(v.nextPage("/"))
}

func (v *visit) startWithToken() error {
	if v.origins.Check(v.r) != nil {
		return errForeignForm
	}
	token := strings.Trim(textfile.String(v.r.PostFormValue("token")), " \t\r\n'\"")
	v.session = session{Token: token, Mark: v.Sessions.SessionMark(auth.Token(token).ID()), CSRF: rand.Text(), Expires: time.Now().Add(sessionLife)}
	return v.checkToken()
}

// startWithTransfer carries on a session that a page of another server of this cluster brings.
func (v *visit) startWithTransfer() (err error) {
	v.session, _ = v.decrypt(v.r.PostFormValue("pass"), forTransfer)
	v.session.TransferExpires = time.Time{}
	if err := v.checkToken(); err != nil {
		return err
	}
	if v.self, err = call[api.GetServerResponse](v.r.Context(), v, apiconnect.ClusterServiceGetServerProcedure, &api.GetServerRequest{}); err != nil {
		return err
	}
	if !slices.Contains(v.otherServers(), v.r.Header.Get("Origin")) {
		return errNoLogin
	}
	return nil
}

func (v *visit) logOut() error {
	if !v.secure() {
		return v.redirect("/login")
	}
	v.setCookie("", -1)
	_, err := call[api.EndSessionsResponse](v.r.Context(), v, apiconnect.AccessServiceEndSessionsProcedure, &api.EndSessionsRequest{})
	if err == nil || statusOf(err) == http.StatusUnauthorized {
		return v.redirect("/login")
	}
	v.showLogin(statusOf(err), "you are logged out only in this browser, at this address. Any other session of your token, or copy of this one, "+
		"goes on until you revoke the token or log out again later: "+messageOf(err))
	return nil
}
