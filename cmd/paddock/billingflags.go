package main

import (
	"github.com/spf13/pflag"

	"paddock/infra/roles"
)

func billingFlags(*pflag.FlagSet, *roles.BillingOptions) {}
