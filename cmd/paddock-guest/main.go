// Command paddock-guest is the agent that runs as PID 1 in every sandbox.
package main

import (
	"fmt"
	"os"

	"paddock/vm/guest"
	"paddock/vm/guest/system"
)

func main() {
	if os.Args[0] == system.ModprobePath {
		if err := system.Modprobe(os.Args[len(os.Args)-1]); err != nil {
			os.Exit(1) // the kernel gives it nowhere to say why
		}
		return
	}
	fmt.Fprintln(os.Stderr, "paddock-guest: fatal:", guest.Run())
	os.Exit(1)
}
