package main

import (
	"context"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"paddock/api/client"
)

var remotePattern = regexp.MustCompile(`(?s)^([a-z0-9]+):(.*)$`)

func newCopyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "cp SOURCE DESTINATION", Short: "Copy one file into or out of a sandbox", Args: exactly(2),
		Long: `Copy one file into or out of a sandbox.

One side is ID:PATH, where a relative path starts at the user's home. The other
is a local path, or - for standard input or output. A destination that is a
folder gets the source's name. The destination appears whole or not at all.`,
	}
	user := cmd.Flags().StringP("user", "u", "", "whose permissions apply in the sandbox (default user)")
	return withClient(cmd, func(ctx context.Context, c *client.Client, args []string) error {
		from, to := remotePattern.FindStringSubmatch(args[0]), remotePattern.FindStringSubmatch(args[1])
		switch {
		case from == nil && to != nil:
			return copyIn(ctx, c.Files(to[1], *user), cmd.InOrStdin(), args[0], to[2])
		case from != nil && to == nil:
			return copyOut(ctx, c.Files(from[1], *user), stdout(cmd), from[2], args[1])
		default:
			return usagef("exactly one side must be ID:PATH; write a local name that has a colon as ./NAME")
		}
	})
}

func copyIn(ctx context.Context, files client.Files, stdin io.Reader, local, remote string) error {
	namesFolder := remote == "" || strings.HasSuffix(remote, "/")
	if local == "-" {
		if namesFolder {
			return usagef("standard input has no name, so the destination needs one")
		}
		_, err := files.Write(ctx, remote, stdin, 0)
		return err
	}
	if namesFolder {
		remote += filepath.Base(local)
	} else if existing, err := files.Stat(ctx, remote); err == nil && existing.Type == "directory" {
		remote += "/" + filepath.Base(local)
	}
	_, err := files.Upload(ctx, local, remote)
	return err
}

func copyOut(ctx context.Context, files client.Files, stdout io.Writer, remote, local string) error {
	if local != "-" {
		if existing, err := os.Stat(local); strings.HasSuffix(local, "/") || err == nil && existing.IsDir() {
			local = filepath.Join(local, path.Base(remote))
		}
		return files.Download(ctx, remote, local)
	}
	contents, err := files.Open(ctx, remote)
	if err != nil {
		return err
	}
	defer contents.Close()
	_, err = io.Copy(stdout, contents)
	return err
}
