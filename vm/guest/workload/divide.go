package workload

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
)

// AgentReserveBytes is the memory that the workload must leave to the agent and
// the kernel, or a quarter of what is free at boot if that is less.
const AgentReserveBytes = 48 << 20

const (
	// A command may have one process or thread for each MiB of the machine, within these bounds.
	minCommandTasks = 128
	maxCommandTasks = 8192
	// All commands together may have this many times as many.
	workloadTaskFactor = 2

	agentCPUWeight = 1000 // the workload has 100
)

// Divide moves the agent into a favoured cgroup, and makes a limited one for
// everything that it starts. The kernel never kills PID 1 for memory, so the
// agent needs no oom_score_adj, and its children inherit none.
func Divide(root string) (*Workload, error) {
	meminfo, err := os.ReadFile("/proc/meminfo")
	if err != nil {
		return nil, err
	}
	total, free := field(meminfo, "MemTotal:")<<10, field(meminfo, "MemAvailable:")<<10
	commandTasks := min(max(total>>20, minCommandTasks), maxCommandTasks)

	if err := write(root, "cgroup.subtree_control", "+cpu +memory +pids"); err != nil {
		return nil, err
	}
	agent, load := filepath.Join(root, "agent"), filepath.Join(root, "workload")
	if err := errors.Join(
		os.Mkdir(agent, 0o755),
		write(agent, "cpu.weight", strconv.Itoa(agentCPUWeight)),
		ifPresent(write(agent, "memory.swap.max", "0")),
		write(agent, "cgroup.procs", strconv.Itoa(os.Getpid())),
		os.Mkdir(load, 0o755),
		write(load, "memory.max", fmt.Sprint(free-min(AgentReserveBytes, free/4))),
		write(load, "pids.max", fmt.Sprint(workloadTaskFactor*commandTasks)),
		write(load, "cgroup.subtree_control", "+memory +pids"),
	); err != nil {
		return nil, err
	}
	return Open(load, commandTasks)
}

// ifPresent forgives the absence of a control file.
func ifPresent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
