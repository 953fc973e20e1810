// Site is the workload of the tests of previews. It serves HTTP on three kinds of address, and plain TCP.
package main

import (
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"sync"

	"github.com/coder/websocket"
)

const page = `<!doctype html><title>site</title><script>
const socket = new WebSocket(location.origin.replace("http", "ws") + "/socket");
socket.onopen = () => socket.send("echoed");
socket.onmessage = (event) => { document.title = event.data };
</script>`

func main() {
	var mu sync.Mutex
	var seen []byte
	release := make(chan struct{})
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { w.Write(dump(r)) })
	mux.HandleFunc("/seen", func(w http.ResponseWriter, _ *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		w.Write(seen)
	})
	mux.HandleFunc("/page", func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, page) })
	mux.HandleFunc("/cookies", func(w http.ResponseWriter, r *http.Request) { w.Header()["Set-Cookie"] = r.URL.Query()["set"] })
	mux.HandleFunc("/release", func(http.ResponseWriter, *http.Request) { release <- struct{}{} })
	mux.HandleFunc("/stream", func(w http.ResponseWriter, r *http.Request) {
		for {
			io.WriteString(w, "line\n")
			w.(http.Flusher).Flush()
			select {
			case <-release:
			case <-r.Context().Done():
				return
			}
		}
	})
	mux.HandleFunc("/hash", func(w http.ResponseWriter, r *http.Request) { hash(w, r.Body) })
	mux.HandleFunc("/socket", func(w http.ResponseWriter, r *http.Request) {
		socket, err := websocket.Accept(w, r, &websocket.AcceptOptions{InsecureSkipVerify: true})
		for err == nil {
			var data []byte
			if _, data, err = socket.Read(r.Context()); err == nil {
				err = socket.Write(r.Context(), websocket.MessageText, data)
			}
		}
	})
	for _, address := range []string{"127.0.0.1:3000", "[::1]:3001", "0.0.0.0:3002"} {
		go http.Serve(listen(address), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			mu.Lock()
			seen = append(seen, dump(r)...)
			mu.Unlock()
			mux.ServeHTTP(w, r)
		}))
	}
	plain := listen("127.0.0.1:3003")
	fmt.Println("listening")
	for {
		conn, err := plain.Accept()
		if err != nil {
			log.Fatal(err)
		}
		go func() {
			defer conn.Close()
			io.WriteString(conn, "hello\n")
			hash(conn, conn) // so it answers only after the end of its input
		}()
	}
}

func dump(r *http.Request) []byte {
	text, _ := httputil.DumpRequest(r, false)
	return text
}

func hash(w io.Writer, r io.Reader) {
	sum := sha256.New()
	io.Copy(sum, r)
	fmt.Fprintf(w, "%x", sum.Sum(nil))
}

func listen(address string) net.Listener {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		log.Fatal(err)
	}
	return listener
}
