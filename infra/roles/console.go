package roles

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"

	"paddock/console"
	"paddock/fleet/survey"
	"paddock/tenants/directory"
	"paddock/tenants/fault"
	"paddock/tenants/mail"
	"paddock/tenants/members"
	"paddock/tenants/sso"
)

// devEmail is the account that dev signs in to: an owner of its tenant, and an operator.
const devEmail = "dev@localhost"

// ConsoleOptions are the settings of the console.
type ConsoleOptions struct {
	Mail           mail.Config
	SignUpClosed   bool
	TrustedProxies []string // CIDRs or addresses
}

func (o ConsoleOptions) proxies() (proxies []netip.Prefix, _ error) {
	for _, text := range o.TrustedProxies {
		prefix, err := netip.ParsePrefix(text)
		if address, addressErr := netip.ParseAddr(text); addressErr == nil {
			prefix, err = address.Prefix(address.BitLen())
		}
		if err != nil {
			return nil, fmt.Errorf("--trusted-proxy takes a range such as 10.1.0.0/16, not %q", text)
		}
		proxies = append(proxies, prefix)
	}
	return proxies, nil
}

// people is the services that know who may sign in.
type people struct {
	members    *members.Service
	sso        *sso.Service
	consoleURL string // begins every link
}

func (s *Server) openPeople(_ context.Context, o ServerOptions) error {
	sender, err := mail.New(o.Console.Mail, s.jobs, s.sealer, o.Log)
	if err != nil {
		return err
	}
	dialer, err := o.Network.dialer()
	if err != nil {
		return err
	}
	if o.Console.Mail.URL != "" && o.PublicURL == "" {
		o.Log.Warn("--smtp-url is set and --public-url is not, so links in mail lead to the address of --listen")
	}
	s.consoleURL = cmp.Or(strings.TrimSuffix(o.PublicURL, "/"), localURL(s.Address.(*net.TCPAddr)))
	s.members = members.New(members.Config{
		DB: s.db, Audit: s.audit, Mail: sender, Standing: s.standing, PublicURL: s.consoleURL, SignUpClosed: o.Console.SignUpClosed,
	})
	s.standing.Member = s.members.Live
	s.sso = sso.New(sso.Config{
		DB: s.db, Audit: s.audit, Members: s.members, Sealer: s.sealer, Client: dialer.HTTPClient(), LookupTXT: dialer.LookupTXT, PublicURL: s.consoleURL,
	})
	s.closers.every(cleanUpPeriod, "remove expired sign-ins", o.Log, s.members.Prune)
	return nil
}

func (s *Server) consoleFront(_ context.Context, o ServerOptions, next http.Handler) (http.Handler, error) {
	proxies, err := o.Console.proxies()
	if err != nil {
		return nil, err
	}
	return console.New(console.Config{
		Members: s.members, SSO: s.sso, Keys: s.keys, Audit: s.audit, Standing: s.standing, Closing: s.closing,
		Fleet: s.fleet, Access: s.access, Outbound: s.outbound, Builds: s.builds, Templates: s.templates, Previews: s.previews,
		Survey: &survey.Service{DB: s.db, Audit: s.audit}, Quota: s.quota, Usage: s.usage, Billing: s.billing, Nodes: s.nodes, Directory: directory.New(s.db),
		PublicURL: s.consoleURL, TrustedProxies: proxies, MailIsPrinted: o.Console.Mail.URL == "" && o.Console.Mail.Print != nil, Log: o.Log,
	}, next)
}

// signInLink returns a link that opens the console once, as an owner of dev's tenant and an operator.
func (d *Dev) signInLink(ctx context.Context) (string, error) {
	caller, err := d.server.keys.Authenticate(ctx, d.APIKey)
	if err != nil && !fault.Is(err, fault.Forbidden) { // a frozen tenant is thawed from the console
		return "", err
	}
	operations := members.NewOperations(d.server.db)
	if err := operations.AddOperator(ctx, devEmail); err != nil {
		return "", err
	}
	path, err := operations.SignInLink(ctx, caller.Tenant, devEmail, members.Owner)
	return d.server.consoleURL + path, err
}
