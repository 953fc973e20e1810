package e2e

import (
	"os"
	"testing"

	"paddock/e2e/stack"
)

func TestMain(m *testing.M) { os.Exit(stack.Main(m)) }
