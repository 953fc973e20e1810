package network

import (
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

const (
	loopbackIndex = 1 // in every namespace
	sourceOffset  = 12
	// minBurstBytes lets the largest segment through a throttle.
	minBurstBytes = 256 << 10
)

var (
	accept = []expr.Any{&expr.Verdict{Kind: expr.VerdictAccept}}
	drop   = []expr.Any{&expr.Verdict{Kind: expr.VerdictDrop}}
)

// isolate sets the rules of the calling thread's namespace. They come before
// routing, which would drop in silence what is not addressed to the host.
func isolate() error {
	return addChains("paddock", intercept(), chain{"guest", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, [][]expr.Any{
		slices.Concat(meta(expr.MetaKeyIIF, expr.CmpOpEq, binaryutil.NativeEndian.PutUint32(loopbackIndex)), accept),
		slices.Concat(meta(expr.MetaKeyNFPROTO, expr.CmpOpNeq, []byte{unix.NFPROTO_IPV4}), drop),
		slices.Concat(forgedSource(), drop),
		slices.Concat(isKnown(), accept),
		slices.Concat(intercepted(unix.IPPROTO_TCP, interceptPort), accept),
		slices.Concat(intercepted(unix.IPPROTO_UDP, dnsPort), accept),
		append(protocol(unix.IPPROTO_TCP), &expr.Reject{Type: unix.NFT_REJECT_TCP_RST}),
		{&expr.Reject{Type: unix.NFT_REJECT_ICMPX_UNREACH, Code: unix.NFT_REJECT_ICMPX_PORT_UNREACH}},
	}})
}

// Throttle drops what passes a rate in either direction, for a VMM that has no
// limiter of its own.
func (n Namespace) Throttle(bytesPerSecond int64) error {
	rules := [][]expr.Any{append([]expr.Any{&expr.Limit{
		Type: expr.LimitTypePktBytes, Over: true, Unit: expr.LimitTimeSecond,
		Rate: uint64(bytesPerSecond), Burst: minBurstBytes,
	}}, drop...)}
	return n.Do(func() error {
		return addChains("throttle",
			chain{"from-guest", nftables.ChainTypeFilter, nftables.ChainHookInput, rules},
			chain{"to-guest", nftables.ChainTypeFilter, nftables.ChainHookOutput, rules})
	})
}

type chain struct {
	name  string
	kind  nftables.ChainType
	hook  *nftables.ChainHook
	rules [][]expr.Any
}

// addChains adds a table, whole or not at all, to the calling thread's namespace.
func addChains(tableName string, chains ...chain) error {
	conn, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return fmt.Errorf("open nftables: %w", err)
	}
	// Closing the socket can wait for an RCU grace period, which nobody else needs to.
	defer func() { go conn.CloseLasting() }() //nolint:errcheck // nothing is left to send
	table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: tableName})
	for _, c := range chains {
		priority := nftables.ChainPriorityFilter
		if c.kind == nftables.ChainTypeNAT {
			priority = nftables.ChainPriorityNATDest
		}
		added := conn.AddChain(&nftables.Chain{Table: table, Name: c.name, Type: c.kind, Hooknum: c.hook, Priority: priority})
		for _, rule := range c.rules {
			conn.AddRule(&nftables.Rule{Table: table, Chain: added, Exprs: rule})
		}
	}
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("set nftables rules (the kernel needs nf_tables, nft_ct, nft_limit, nft_chain_nat, nft_redir and nft_reject_inet): %w", err)
	}
	return nil
}

func meta(key expr.MetaKey, op expr.CmpOp, value []byte) []expr.Any {
	return []expr.Any{&expr.Meta{Key: key, Register: 1}, &expr.Cmp{Op: op, Register: 1, Data: value}}
}

func forgedSource() []expr.Any {
	return []expr.Any{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: sourceOffset, Len: 4},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: guestIP},
	}
}

func protocol(number byte) []expr.Any {
	return meta(expr.MetaKeyL4PROTO, expr.CmpOpEq, []byte{number})
}

// isKnown matches what belongs to a connection that the host made, or has let in.
func isKnown() []expr.Any {
	zero := make([]byte, 4)
	known := binaryutil.NativeEndian.PutUint32(expr.CtStateBitESTABLISHED | expr.CtStateBitRELATED)
	return []expr.Any{
		&expr.Ct{Key: expr.CtKeySTATE, Register: 1},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: known, Xor: zero},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: zero},
	}
}
