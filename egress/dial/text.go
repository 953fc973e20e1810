package dial

import (
	"context"
	"strings"
)

// LookupTXT returns a name's TXT records, from the resolver that the dialer uses.
func (d *Dialer) LookupTXT(ctx context.Context, name string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	return d.resolver.LookupTXT(ctx, strings.TrimSuffix(name, ".")+".")
}
