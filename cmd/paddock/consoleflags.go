package main

import (
	"github.com/spf13/pflag"

	"paddock/infra/roles"
)

func consoleFlags(*pflag.FlagSet, *roles.ConsoleOptions) {}
