package qemu_test

import (
	"testing"

	"paddock/vm/vmtest"
)

func TestContract(t *testing.T) { vmtest.Contract(t, vmtest.QEMU(t)) }
