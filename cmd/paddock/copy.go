package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"paddock/api/client"
)

// maxSkipsShown bounds the notes about entries that were left out.
const maxSkipsShown = 20

var remotePattern = regexp.MustCompile(`(?s)^([a-z0-9]+):(.*)$`)

func newCopyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "cp SOURCE DESTINATION", Short: "Copy a file or folder into or out of a sandbox", Args: exactly(2),
		Long: `Copy a file or folder into or out of a sandbox.

One side is ID:PATH, where a relative path starts at the user's home. The other
is a local path, or - for standard input or output, where a folder is a tar
archive. A destination that is a folder gets the source's name; a source that
ends in /. gives only what it holds. A single file appears whole or not at all.`,
		Example: "  paddock sandbox cp data.csv $id:\n  paddock sandbox cp ./src $id:app/\n  paddock sandbox cp $id:app/dist/. ./site",
	}
	user := cmd.Flags().StringP("user", "u", "", "whose permissions apply in the sandbox (default user)")
	quiet := cmd.Flags().BoolP("quiet", "q", false, "show no progress")
	maxMiB := cmd.Flags().Int64("max-mib", client.DefaultMaxFolderBytes>>20, "the most that a folder from the sandbox may hold")
	cmd.Flags().BoolP("recursive", "r", false, "has no effect: folders are always copied whole")
	return withClient(cmd, func(ctx context.Context, c *client.Client, args []string) (err error) {
		from, to := remotePattern.FindStringSubmatch(args[0]), remotePattern.FindStringSubmatch(args[1])
		switch {
		case (from == nil) == (to == nil):
			return usagef("exactly one side must be ID:PATH; write a local name that has a colon as ./NAME")
		case args[0] == "" || args[1] == "":
			return usagef("the local path is empty")
		case *maxMiB < 1 || *maxMiB > math.MaxInt64>>20:
			return usagef("--max-mib must be a positive number of MiB")
		}
		var skipped skips
		defer skipped.report(cmd)
		job := copying{files: c.Files(append(from, to...)[1], *user), options: client.FolderOptions{MaxBytes: *maxMiB << 20, OnSkip: skipped.add}}
		if !*quiet && showsOnTerminal(cmd.ErrOrStderr()) && args[0] != "-" && args[1] != "-" {
			bar := &transferBar{out: cmd.ErrOrStderr(), name: path.Base(args[0])}
			defer func() { bar.finish(err == nil) }()
			job.files = job.files.WithMeter(bar)
		}
		if to != nil {
			return job.in(ctx, cmd.InOrStdin(), args[0], to[2])
		}
		if err = job.out(ctx, stdout(cmd), cmp.Or(from[2], "."), args[1]); errors.Is(err, client.ErrFolderTooLarge) {
			err = fmt.Errorf("%w\nA larger --max-mib allows more", err)
		}
		return err
	})
}

type copying struct {
	files   client.Files
	options client.FolderOptions
}

// nameOf returns what a source is called inside a destination folder, or "" if only its contents go there.
func nameOf(source string) string {
	if name := path.Base(source); name != "." && name != ".." && name != "/" && source != "~" && source != "~/" {
		return name
	}
	return ""
}

func (c copying) in(ctx context.Context, stdin io.Reader, local, remote string) error {
	namesFolder := remote == "" || strings.HasSuffix(remote, "/")
	if local == "-" {
		if namesFolder {
			return usagef("standard input has no name, so the destination needs one")
		}
		_, err := c.files.Write(ctx, remote, stdin, 0)
		return err
	}
	source, err := os.Stat(local)
	if err != nil {
		return err
	}
	if namesFolder {
		remote += nameOf(local)
	} else if c.isFolder(ctx, remote) {
		remote += "/" + nameOf(local)
	}
	if source.IsDir() {
		_, err = c.files.UploadFolder(ctx, local, cmp.Or(remote, "."), c.options)
	} else {
		_, err = c.files.Upload(ctx, local, remote)
	}
	return err
}

// isFolder follows a link. The copy itself reports whatever is wrong with the path.
func (c copying) isFolder(ctx context.Context, remote string) bool {
	found, err := c.files.Stat(ctx, remote)
	if err != nil || found.Type != "symlink" {
		return found.Type == "directory"
	}
	for _, err = range c.files.List(ctx, remote) {
		break
	}
	return err == nil
}

func (c copying) out(ctx context.Context, stdout io.Writer, remote, local string) error {
	folder := c.isFolder(ctx, remote)
	if local != "-" {
		existing, err := os.Stat(local)
		if strings.HasSuffix(local, "/") && !folder || err == nil && existing.IsDir() {
			local = filepath.Join(local, nameOf(remote))
		}
		if folder {
			return c.files.DownloadFolder(ctx, remote, local, c.options)
		}
		return c.files.Download(ctx, remote, local)
	}
	open := c.files.Open
	if folder {
		open = c.files.OpenArchive
	}
	contents, err := open(ctx, remote)
	if err != nil {
		return err
	}
	defer contents.Close()
	_, err = io.Copy(stdout, contents)
	return err
}

// skips keeps the notes about what was left out until the progress bar has gone.
type skips struct {
	mu    sync.Mutex
	notes []string
	count int
}

func (s *skips) add(name, reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.count++; s.count <= maxSkipsShown {
		s.notes = append(s.notes, name+" was left out: "+reason)
	}
}

func (s *skips) report(cmd *cobra.Command) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, note := range s.notes {
		notify(cmd, "%s", note)
	}
	if s.count > maxSkipsShown {
		notify(cmd, "%d more were left out", s.count-maxSkipsShown)
	}
}
