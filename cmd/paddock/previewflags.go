package main

import (
	"github.com/spf13/pflag"

	"paddock/infra/roles"
)

func previewFlags(flags *pflag.FlagSet, o *roles.PreviewOptions) {
	flags.StringVar(&o.Domain, "sandbox-domain", "", "the `domain` of previews, <port>-<id>.DOMAIN, as [https://]NAME[:PORT] (default: localhost for dev, else none)")
	flags.StringVar(&o.CertFile, "tls-cert-file", "", "a PEM `file` of certificates, with which --listen also answers in TLS")
	flags.StringVar(&o.KeyFile, "tls-key-file", "", "the PEM `file` of that certificate's key")
}
