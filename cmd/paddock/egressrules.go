package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"paddock/api/wire"
	"paddock/egress/policy"
)

// addEgressFlags adds the flags that give a sandbox its egress.
func addEgressFlags(flags *pflag.FlagSet, choice *wire.EgressChoice) {
	flags.Var(nonEmpty(&choice.EgressProfile), "egress-profile", "the egress `profile` (your default one at first)")
	flags.Var(optional(&choice.Egress, "file", rulesInFile), "egress", "egress rules of the sandbox's own, in JSON or YAML")
}

func rulesInFile(path string) (wire.EgressRules, error) {
	if path == standardInput {
		return wire.EgressRules{}, errors.New("want a file, such as /dev/stdin")
	}
	file, err := os.Open(path)
	if err != nil {
		return wire.EgressRules{}, err
	}
	defer file.Close()
	data, err := readUpTo(file, policy.MaxProfileBytes)
	if err != nil {
		return wire.EgressRules{}, err
	}
	return parseRules(data)
}

// readRules reads a profile from a file or standard input.
func readRules(cmd *cobra.Command, path string) (wire.EgressRules, error) {
	data, err := readInput(cmd, path, policy.MaxProfileBytes)
	if err != nil {
		return wire.EgressRules{}, err
	}
	rules, err := parseRules(data)
	if err != nil {
		return rules, fmt.Errorf("%s: %w", inputName(path), err)
	}
	return rules, nil
}

func parseRules(data []byte) (wire.EgressRules, error) {
	profile, err := policy.Parse(data)
	if err != nil {
		return wire.EgressRules{}, err
	}
	return recodeRules[wire.EgressRules](profile)
}

// printRules prints what parseRules reads: YAML, or JSON under --json.
func printRules(out *printer, rules wire.EgressRules) error {
	if out.json {
		return out.print(rules)
	}
	profile, err := recodeRules[policy.Profile](rules)
	if err != nil {
		return err
	}
	text, err := yaml.Marshal(profile)
	if err != nil {
		return err
	}
	_, err = stdout(out.cmd).Write(text)
	return err
}

// recodeRules converts between the two types of rules, whose JSON is the same.
func recodeRules[To, From policy.Profile | wire.EgressRules](from From) (to To, err error) {
	data, err := json.Marshal(from)
	if err == nil {
		err = json.Unmarshal(data, &to)
	}
	return to, err
}
