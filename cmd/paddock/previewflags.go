package main

import (
	"github.com/spf13/pflag"

	"paddock/infra/roles"
)

func previewFlags(*pflag.FlagSet, *roles.PreviewOptions) {}
