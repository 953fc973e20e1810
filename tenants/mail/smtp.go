package mail

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strconv"

	gomail "github.com/wneessen/go-mail"
)

// errRejected marks a failure that another attempt would repeat.
var errRejected = errors.New("the recipient was rejected")

// relay is the operator's SMTP server, so it is not reached through the guarded dialer.
type relay struct {
	host, from string
	options    []gomail.Option
}

func newRelay(config Config) (*relay, error) {
	errURL := errors.New("--smtp-url must be like smtp://user@mail.example.com:587; the schemes are smtp (STARTTLS), smtps and smtp+plain")
	address, err := url.Parse(config.URL)
	if err != nil || address.Hostname() == "" {
		return nil, errURL
	}
	if err := gomail.NewMsg().From(config.From); err != nil {
		return nil, errors.New(`--smtp-url needs --mail-from, an address such as "Paddock <paddock@example.com>"`)
	}
	secure := &tls.Config{ServerName: address.Hostname(), MinVersion: tls.VersionTLS12}
	if config.CAFile != "" {
		pem, err := os.ReadFile(config.CAFile)
		if err != nil {
			return nil, fmt.Errorf("--smtp-ca-file: %w", err)
		}
		if secure.RootCAs = x509.NewCertPool(); !secure.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("--smtp-ca-file: %s holds no certificate in PEM", config.CAFile)
		}
	}
	r := &relay{host: address.Hostname(), from: config.From, options: []gomail.Option{gomail.WithTLSConfig(secure), gomail.WithTimeout(sendTimeout)}}
	var usual string
	switch address.Scheme {
	case "smtp":
		usual, r.options = "587", append(r.options, gomail.WithTLSPolicy(gomail.TLSMandatory))
	case "smtps":
		usual, r.options = "465", append(r.options, gomail.WithSSL())
	case "smtp+plain":
		usual, r.options = "25", append(r.options, gomail.WithTLSPolicy(gomail.NoTLS))
	default:
		return nil, errURL
	}
	port, err := strconv.ParseUint(cmp.Or(address.Port(), usual), 10, 16)
	if err != nil || port == 0 {
		return nil, errURL
	}
	r.options = append(r.options, gomail.WithPort(int(port)))
	if user := address.User.Username(); user != "" {
		inURL, _ := address.User.Password()
		r.options = append(r.options,
			gomail.WithSMTPAuth(gomail.SMTPAuthAutoDiscover), gomail.WithUsername(user), gomail.WithPassword(cmp.Or(config.Password, inURL)))
	}
	return r, nil
}

func (r *relay) send(ctx context.Context, message Message) error {
	m := gomail.NewMsg(gomail.WithNoDefaultUserAgent())
	if err := errors.Join(m.From(r.from), m.To(message.To)); err != nil {
		return errors.Join(errRejected, err)
	}
	m.Subject(message.Subject)
	m.SetGenHeader("Auto-Submitted", "auto-generated")
	m.SetBodyString(gomail.TypeTextPlain, message.Body)
	client, err := gomail.NewClient(r.host, r.options...)
	if err != nil {
		return err
	}
	err = client.DialAndSendWithContext(ctx, m)
	if refusal, ok := errors.AsType[*gomail.SendError](err); ok && refusal.Reason == gomail.ErrSMTPRcptTo && !refusal.IsTemp() {
		return errors.Join(errRejected, err)
	}
	return err
}
