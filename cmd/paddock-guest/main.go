// Command paddock-guest is the agent that runs as PID 1 in every sandbox.
package main

import (
	"fmt"
	"os"

	"paddock/vm/guest"
)

func main() {
	fmt.Fprintln(os.Stderr, "paddock-guest: fatal:", guest.Run())
	os.Exit(1)
}
