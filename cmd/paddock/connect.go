package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"paddock/api/client"
)

const (
	defaultURL = "http://127.0.0.1:7480"
	// defaultDevData is where `paddock dev` keeps its data, and writes the file env.
	defaultDevData = "/var/lib/paddock-dev"
)

// connection is how a client command finds its server.
type connection struct {
	url, apiKey string
}

// withClient gives cmd the flags --url and --api-key, and makes run its action.
func withClient(cmd *cobra.Command, run func(ctx context.Context, c *client.Client, args []string) error) *cobra.Command {
	var given connection
	cmd.Flags().StringVar(&given.url, "url", "", "the server (default "+defaultURL+")")
	cmd.Flags().StringVar(&given.apiKey, "api-key", "", "the API key; PADDOCK_API_KEY keeps it out of the process list")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		found, err := given.resolve(defaultDevData + "/env")
		if err != nil {
			return err
		}
		c, err := client.New(found.url, found.apiKey)
		if err != nil {
			return err
		}
		defer c.Close()
		return run(cmd.Context(), c, args)
	}
	return cmd
}

// resolve fills in what was not given. The key in devEnv goes only to the URL beside it.
func (c connection) resolve(devEnv string) (connection, error) {
	if c.apiKey != "" {
		return connection{url: cmp.Or(c.url, defaultURL), apiKey: c.apiKey}, nil
	}
	if c.url != "" {
		return c, errors.New("no API key: set PADDOCK_API_KEY or pass --api-key\n" +
			"An operator makes a first key with `paddock admin tenant create NAME`")
	}
	data, err := os.ReadFile(devEnv)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return c, fmt.Errorf("no API key, and no %s from a running `paddock dev`\n"+
			"Start one with `make dev` or `sudo paddock dev`. If it has its own --data DIR, run `. DIR/env`.\n"+
			"For any other server, set PADDOCK_URL and PADDOCK_API_KEY", devEnv)
	case err != nil:
		return c, fmt.Errorf("no API key: %w\nRun: eval \"$(sudo cat %s)\"", err, devEnv)
	}
	exports := parseExports(string(data))
	c = connection{url: exports["PADDOCK_URL"], apiKey: exports["PADDOCK_API_KEY"]}
	if c.url == "" || c.apiKey == "" {
		return c, fmt.Errorf("%s lacks PADDOCK_URL or PADDOCK_API_KEY; restart `paddock dev`, or set both", devEnv)
	}
	return c, nil
}

// parseExports reads lines of `export NAME=value`, where quotes may surround the value.
func parseExports(text string) map[string]string {
	exports := map[string]string{}
	for line := range strings.Lines(text) {
		if assignment, ok := strings.CutPrefix(strings.TrimSpace(line), "export "); ok {
			name, value, _ := strings.Cut(assignment, "=")
			exports[name] = strings.Trim(value, `'"`)
		}
	}
	return exports
}
