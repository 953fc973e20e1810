package main

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/coder/websocket"
	"github.com/creack/pty"
	"golang.org/x/term"
)

func TestShellIsRawFollowsTheSizeAndRestoresTheTerminal(t *testing.T) {
	keyboard, terminal, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	defer terminal.Close()
	defer keyboard.Close()
	_ = pty.Setsize(keyboard, &pty.Winsize{Cols: 100, Rows: 30})
	before, _ := term.GetState(int(terminal.Fd()))
	s, mux := serveCanned(t, nil), http.NewServeMux()
	mux.Handle("/", s)
	mux.HandleFunc("/v1/sandboxes/sb1/processes/pr1/terminal", func(w http.ResponseWriter, r *http.Request) {
		socket, _ := websocket.Accept(w, r, nil)
		expect := func(want string) {
			if _, got, err := socket.Read(t.Context()); string(got) != want {
				t.Errorf("got %q, %v; want %q", got, err, want)
			}
		}
		expect(`{"type":"resize","cols":100,"rows":30}`)
		_, _ = keyboard.WriteString("\x03")
		expect("\x03")
		_ = pty.Setsize(keyboard, &pty.Winsize{Cols: 2000, Rows: 40})
		_ = syscall.Kill(os.Getpid(), syscall.SIGWINCH)
		expect(`{"type":"resize","cols":1000,"rows":40}`)
		_ = socket.Write(t.Context(), websocket.MessageText, []byte(`{"type":"exit","exit_code":4,"reason":"exited"}`))
	})
	server := httptest.NewServer(mux)
	defer server.Close()
	if got := invoke(t.Context(), terminal, "sandbox", "shell", "--url", server.URL, "sb1", "--", "top"); got.Code != 4 {
		t.Errorf("got %+v", got)
	}
	s.expect(t, `POST /v1/sandboxes/sb1/processes {"argv":["top"],"pty":{"cols":100,"rows":30}}`)
	if after, _ := term.GetState(int(terminal.Fd())); *after != *before {
		t.Error("the terminal was left raw")
	}
}

func TestOnlyATildeAndDotThatBeginALineDetach(t *testing.T) {
	for typed, want := range map[string]string{"cd ~.\r": "cd ~.\r", "~/run": "~/run", "~~.": "~.", "~\r~.x": "~\r<detached>", "~.": "<detached>"} {
		for _, keys := range []io.Reader{strings.NewReader(typed), iotest.OneByteReader(strings.NewReader(typed))} {
			got, err := io.ReadAll(&escapes{keys: keys})
			if errors.Is(err, errDetached) {
				got = append(got, "<detached>"...)
			}
			if string(got) != want {
				t.Errorf("%q gave %q, want %q", typed, got, want)
			}
		}
	}
}

func TestMistakesAboutPortsAndTerminalsSendNothing(t *testing.T) {
	s := serveCanned(t, nil)
	for _, line := range []string{
		"preview sb1 0", "preview sb1 http", "preview sb1 --public", "preview sb1 80 --expires 0", "preview sb1 80 --revoke --public",
		"forward sb1", "forward sb1 80:", "forward sb1 65536:80", "forward sb1 a:1:2", "forward sb1 80 --bind=",
		"shell sb1 --attach pr1 -- top", "cp a b", "cp sb1:a b --max-mib 0",
	} {
		if got := cli(t, strings.Fields("sandbox "+line)...); got.Code != exitUsage || len(s.requests) > 0 {
			t.Errorf("%s gave %+v after %q", line, got, s.requests)
		}
	}
}
