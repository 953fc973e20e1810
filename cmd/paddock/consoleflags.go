package main

import (
	"github.com/spf13/pflag"

	"paddock/infra/roles"
)

func consoleFlags(flags *pflag.FlagSet, o *roles.ConsoleOptions) {
	flags.BoolVar(&o.SignUpClosed, "close-sign-up", false, "let people in only by invitation or single sign-on")
	flags.StringVar(&o.Mail.URL, "smtp-url", "", "the `URL` of the mail server, like smtp://user@mail.example.com:587")
	flags.StringVar(&o.Mail.Password, "smtp-password", "", "the mail server's `password`; prefer the variable")
	flags.StringVar(&o.Mail.CAFile, "smtp-ca-file", "", "a PEM `file` of roots for the mail server's certificate")
	flags.StringVar(&o.Mail.From, "mail-from", "", "the `address` that mail comes from")
	flags.StringArrayVar(&o.TrustedProxies, "trusted-proxy", nil, "the `CIDR` of a proxy whose X-Forwarded-For the console believes; repeatable")
}
