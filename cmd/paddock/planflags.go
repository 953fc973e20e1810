package main

import (
	"github.com/spf13/pflag"

	"paddock/infra/roles"
)

func planFlags(*pflag.FlagSet, *roles.PlanOptions) {}
