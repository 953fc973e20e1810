package e2e

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"paddock/e2e/stack"
	"paddock/infra/postgres"
	"paddock/secrets/local"
	"paddock/vm"
)

func testDevKeysAreRefused(t *testing.T, dev *stack.Dev) {
	refused := func(words string, args ...string) {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), stack.Patience)
		defer cancel()
		wantCommand(t, stack.Command(ctx, t, append(args, "--listen", "127.0.0.1:0")...), 1, words)
	}
	server := func(data, database string) []string {
		return []string{"server", "--data", data, "--database-url", database, "--rpc-listen", "127.0.0.1:0"}
	}
	refused("made this database", server(t.TempDir(), string(stack.Must(os.ReadFile(filepath.Join(dev.Data, "database-url")))(t)))...)

	database := stack.Must(postgres.Start(t.Context(), t.TempDir()))(t)
	defer func() { expectNoError(t, database.Stop()) }()
	// The authority alone gives a store away, and so does the API key in one that the first release made.
	authorityOnly, keyOnly := t.TempDir(), t.TempDir()
	expectNoError(t, os.CopyFS(filepath.Join(authorityOnly, "secrets"), os.DirFS(filepath.Join(dev.Data, "secrets"))))
	expectNoError(t, stack.Must(local.Open(filepath.Join(authorityOnly, "secrets")))(t).Delete(t.Context(), "dev/api-key"))
	expectNoError(t, stack.Must(local.Open(filepath.Join(keyOnly, "secrets")))(t).Put(t.Context(), "dev/api-key", []byte("key")))
	for _, data := range []string{authorityOnly, keyOnly} {
		refused("secret store holds development keys", server(data, database.URL())...)
	}
	wantCommand(t, stack.Command(t.Context(), t, "admin", "join-token", "--data", dev.Data), 1, "development keys")

	data := t.TempDir()
	expectNoError(t, os.WriteFile(filepath.Join(data, "identity"), stack.Must(os.ReadFile(filepath.Join(dev.WorkerData(), "identity")))(t), 0o600))
	worker := []string{"worker", "--data", data, "--server", stack.FreeAddress(t), "--driver", "qemu"}
	refused("holds development keys", append(worker, "--allow-emulation")...)
	if vm.KVMUsable() != nil {
		refused("needs --allow-emulation", worker...)
	}
}
