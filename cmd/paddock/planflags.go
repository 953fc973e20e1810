package main

import (
	"github.com/spf13/pflag"

	"paddock/infra/roles"
)

func planFlags(flags *pflag.FlagSet, o *roles.PlanOptions) {
	flags.StringVar(&o.File, "plans", "", "a YAML `file` of plans, with their limits and prices (default: the built-in ones)")
}
