package vault

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/hashicorp/vault/api"
)

// The defaults, which the policy in infra/vault is written for.
const (
	DefaultKVMount      = "paddock"
	DefaultTransitMount = "transit"
	DefaultTransitKey   = "paddock"
	DefaultTimeout      = 5 * time.Second
	DefaultJWTFile      = "/var/run/secrets/kubernetes.io/serviceaccount/token"

	idleConnections = 16
	idleTimeout     = time.Minute
)

// Config says where Vault is and how to log in. It needs Address and one way to
// log in. No VAULT_* variable stands in for a field. A file is read again at
// each login, so it may be replaced while Paddock runs.
type Config struct {
	Address   string
	CAFile    string // PEM roots for Vault's certificate, in place of the system's
	Namespace string

	Token     string
	TokenFile string

	RoleID       string // AppRole, with SecretID or SecretIDFile
	SecretID     string
	SecretIDFile string

	KubernetesRole    string
	KubernetesJWTFile string

	AuthMount    string // "approle" or "kubernetes" if empty
	KVMount      string
	TransitMount string
	TransitKey   string
	Timeout      time.Duration // for each call, with any login that it needs
}

// complete checks the settings and fills in the defaults.
func (c Config) complete() (Config, error) {
	address, err := url.Parse(c.Address)
	if err != nil || address.Host == "" || address.User != nil || address.Scheme != "https" && address.Scheme != "http" {
		return c, errors.New("the address of Vault must be a URL such as https://vault.example.com:8200")
	}
	ways := 0
	for _, given := range []string{c.Token, c.TokenFile, c.RoleID, c.KubernetesRole} {
		if given != "" {
			ways++
		}
	}
	if ways != 1 {
		return c, fmt.Errorf("give one way to log in to Vault, not %d: a token, a token file, an AppRole's role ID or a Kubernetes role", ways)
	}
	if c.RoleID == "" && c.SecretID+c.SecretIDFile != "" {
		return c, errors.New("a secret ID for Vault needs the AppRole's role ID too")
	}
	c.KubernetesJWTFile = cmp.Or(c.KubernetesJWTFile, DefaultJWTFile)
	c.AuthMount = strings.Trim(c.AuthMount, "/")
	c.KVMount = cmp.Or(strings.Trim(c.KVMount, "/"), DefaultKVMount)
	c.TransitMount = cmp.Or(strings.Trim(c.TransitMount, "/"), DefaultTransitMount)
	c.TransitKey = cmp.Or(c.TransitKey, DefaultTransitKey)
	c.Timeout = cmp.Or(c.Timeout, DefaultTimeout)
	return c, nil
}

func (c Config) transport() (*http.Transport, error) {
	transport := &http.Transport{MaxIdleConnsPerHost: idleConnections, IdleConnTimeout: idleTimeout, TLSClientConfig: &tls.Config{}}
	if c.CAFile == "" {
		return transport, nil
	}
	roots, err := os.ReadFile(c.CAFile)
	if err != nil {
		return nil, fmt.Errorf("reading Vault's CA file: %w", err)
	}
	transport.TLSClientConfig.RootCAs = x509.NewCertPool()
	if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(roots) {
		return nil, fmt.Errorf("%s holds no PEM certificate for Vault", c.CAFile)
	}
	return transport, nil
}

// client returns a client that has no token and never retries.
func (c Config) client(transport *http.Transport) (*api.Client, error) {
	client, err := api.NewClient(&api.Config{Address: c.Address, Timeout: c.Timeout, HttpClient: &http.Client{
		Transport: transport,
		// The library follows a standby's redirect itself, and refuses a downgrade.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}})
	if err != nil {
		return nil, fmt.Errorf("making Vault's client: %w", err)
	}
	client.ClearToken()
	client.SetHeaders(http.Header{api.RequestHeaderName: {"true"}})
	if c.Namespace != "" {
		client.SetNamespace(c.Namespace)
	}
	return client, nil
}

// credential returns value or, if file is set, what that holds.
func credential(value, file string) (string, error) {
	if file == "" {
		return strings.TrimSpace(value), nil
	}
	content, err := os.ReadFile(file)
	return strings.TrimSpace(string(content)), err
}
