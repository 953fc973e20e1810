package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"paddock/api/wire"
	"paddock/fleet/nodes"
	"paddock/tenants/db"
	"paddock/tenants/id"
)

const drainPoll = 500 * time.Millisecond

func newNodeCommand() *cobra.Command {
	intend := func(intent nodes.Intent) func(*nodes.Registry, context.Context, id.Node) error {
		return func(all *nodes.Registry, ctx context.Context, node id.Node) error {
			return all.SetIntent(ctx, node, intent)
		}
	}
	return newGroup("node", "List, cordon, drain and revoke workers' hosts", newNodeListCommand(),
		nodeAction("cordon", "Place no new sandbox on a node", intend(nodes.Cordoned)),
		nodeAction("uncordon", "Open a node again, and stop its drain", intend(nodes.Open)),
		newDrainCommand(),
		nodeAction("revoke", "Refuse a node's certificate for good; its sandboxes are recovered as from a lost node", (*nodes.Registry).Revoke),
		nodeAction("lose", "Mark a silent node lost, where the servers wait for your word", (*nodes.Registry).Lose))
}

// withNodes gives run a registry that reads and writes the database, and calls no worker.
func withNodes(cmd *cobra.Command, run func(*nodes.Registry, []string) error) *cobra.Command {
	return withDatabase(cmd, func(database *db.DB, args []string) error { return run(nodes.NewRegistry(database, nil), args) })
}

func nodeAction(name, short string, act func(*nodes.Registry, context.Context, id.Node) error) *cobra.Command {
	cmd := &cobra.Command{Use: name + " NODE", Short: short, Args: exactly(1)}
	return withNodes(cmd, func(all *nodes.Registry, args []string) error { return act(all, cmd.Context(), id.Node(args[0])) })
}

func newDrainCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "drain NODE", Short: "Cordon a node, and move its sandboxes to others with their memory", Args: exactly(1)}
	timeout := time.Hour
	cmd.Flags().Var((*duration)(&timeout), "timeout", "how long to wait until it is empty; the drain goes on afterwards, and 0 does not wait")
	return withNodes(cmd, func(all *nodes.Registry, args []string) error {
		ctx, node := cmd.Context(), id.Node(args[0])
		if err := all.SetIntent(ctx, node, nodes.Draining); err != nil || timeout == 0 {
			return err
		}
		for shown, giveUp := "", time.Now().Add(timeout); ; time.Sleep(drainPoll) {
			counts, err := all.Sandboxes(ctx)
			if err != nil || counts[node] == 0 {
				return err
			}
			found, err := all.Get(ctx, node)
			if err != nil {
				return err
			}
			status := fmt.Sprintf("%d left; the node is %s", counts[node], found.Condition())
			if found.DrainFailure != "" {
				status += "; " + escape(found.DrainFailure)
			}
			if found.Intent != nodes.Draining || time.Now().After(giveUp) {
				return fmt.Errorf("the node is not empty: %s", status)
			} else if status != shown {
				fmt.Fprintln(cmd.ErrOrStderr(), status)
				shown = status
			}
		}
	})
}

type listedNode struct {
	ID                id.Node           `json:"id"`
	Condition         string            `json:"condition"`
	Intent            nodes.Intent      `json:"intent"`
	Address           string            `json:"address"`
	Compat            string            `json:"compat"`
	Version           string            `json:"version"`
	Labels            map[string]string `json:"labels"`
	Sandboxes         int               `json:"sandboxes"`
	Pooled            int               `json:"pooled"`
	VCPUs             int               `json:"vcpus"`
	MemoryMiB         int64             `json:"memory_mib"`
	ReservedMemoryMiB int64             `json:"reserved_memory_mib"`
	SilenceSeconds    float64           `json:"silence_seconds"`
}

func newNodeListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List nodes", Args: exactly(0)}
	out := newPrinter(cmd)
	return withNodes(cmd, func(registry *nodes.Registry, _ []string) error {
		all, err := registry.List(cmd.Context())
		if err != nil {
			return err
		}
		counts, err := registry.Sandboxes(cmd.Context())
		if err != nil {
			return err
		}
		list := wire.List[listedNode]{Items: []listedNode{}}
		rows := [][]string{{"ID", "CONDITION", "ADDRESS", "SANDBOXES", "POOLED", "MEMORY-MIB", "DRIVER/VERSION/CPU", "RELEASE", "LABELS"}}
		for _, n := range all {
			list.Items = append(list.Items, listedNode{
				n.ID, n.Condition(), n.Intent, n.Address, n.Compat, n.Version, n.Labels, counts[n.ID], n.Pooled, n.VCPUs, n.MemoryMiB, n.ReservedMemoryMiB, n.Silence.Seconds(),
			})
			rows = append(rows, []string{
				string(n.ID), n.Condition(), n.Address, strconv.Itoa(counts[n.ID]), strconv.Itoa(n.Pooled),
				fmt.Sprintf("%d/%d", n.ReservedMemoryMiB, n.MemoryMiB), n.Compat, n.Version, pairs(n.Labels).String(),
			})
		}
		return out.print(list, rows...)
	})
}
