package quota

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"paddock/tenants"
)

const (
	maxPlanFileBytes = 1 << 20
	maxTitleBytes    = 64
)

var planName = regexp.MustCompile(`^[a-z][a-z0-9_-]{0,31}$`)

// ReadPlans reads an operator's file. An empty path gives the built-in plans.
func ReadPlans(path string) ([]Plan, error) {
	if path == "" {
		return DefaultPlans(), nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxPlanFileBytes+1))
	if err != nil {
		return nil, err
	}
	plans, err := ParsePlans(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return plans, nil
}

// ParsePlans returns the built-in plans as a file changes them, and then the file's
// own. Those start with the default prices, and no limit, fee or credit.
func ParsePlans(data []byte) ([]Plan, error) { return parsePlans(data, DefaultPlans()) }

func parsePlans(data []byte, plans []Plan) ([]Plan, error) {
	if len(data) > maxPlanFileBytes {
		return nil, fmt.Errorf("the file is larger than %d bytes", maxPlanFileBytes)
	}
	var document, another yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("the file is empty; it must have version: %d", planVersion)
	} else if err != nil {
		return nil, err
	}
	if err := decoder.Decode(&another); !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("line %d: the file must hold one document", max(another.Line, 1))
	}
	versioned := false
	err := readFields(document.Content[0], fields{
		"version": scalar(func(text string) error {
			if versioned = text == fmt.Sprint(planVersion); !versioned {
				return fmt.Errorf("this release reads only version %d", planVersion)
			}
			return nil
		}),
		"plans": func(node *yaml.Node) error {
			return readMap(node, func(name string, node *yaml.Node) error {
				if !planName.MatchString(name) {
					return fmt.Errorf("%.40q cannot name a plan: use up to 32 lower-case letters, digits, - and _, starting with a letter", name)
				}
				i := slices.IndexFunc(plans, func(p Plan) bool { return string(p.Name) == name })
				if i < 0 {
					i, plans = len(plans), append(plans, Plan{Name: tenants.Plan(name), Title: name, CPU: CPUReserved, Prices: defaultPrices, Limits: Limits{}})
				}
				return plans[i].read(node)
			})
		},
	})
	if err == nil && !versioned {
		err = fmt.Errorf("line %d: the file must have version: %d", document.Content[0].Line, planVersion)
	}
	return plans, err
}

func (p *Plan) read(node *yaml.Node) error {
	p.Limits = maps.Clone(p.Limits)
	return readFields(node, fields{
		"title": scalar(func(text string) error {
			p.Title = text
			return tenants.CheckName("title", text, maxTitleBytes)
		}),
		"self_serve": scalar(func(text string) error {
			p.SelfServe = strings.EqualFold(text, "true")
			return oneOf("self_serve", strings.ToLower(text), "true", "false")
		}),
		"cpu": scalar(func(text string) error {
			p.CPU = CPUBasis(text)
			return oneOf("cpu", p.CPU, CPUReserved, CPUUsed)
		}),
		"monthly_fee":    money(&p.MonthlyFee, Cent),
		"monthly_credit": money(&p.MonthlyCredit, Cent),
		"prices": func(node *yaml.Node) error {
			return readFields(node, fields{
				"vcpu_second": money(&p.Prices.VCPUSecond, 1), "memory_gib_second": money(&p.Prices.MemoryGiBSecond, 1),
				"storage_gib_hour": money(&p.Prices.StorageGiBHour, 1), "egress_gib": money(&p.Prices.EgressGiB, 1),
			})
		},
		"limits": func(node *yaml.Node) error {
			return readMap(node, func(name string, node *yaml.Node) error {
				return scalar(func(text string) (err error) {
					p.Limits[Limit(name)], err = ParseLimit(Limit(name), text)
					return err
				})(node)
			})
		},
	})
}

type (
	reader func(*yaml.Node) error
	fields map[string]reader
)

// lineError is an error that names its line.
type lineError struct{ error }

// readMap reads each entry of a mapping. An error gets the line of the innermost key.
func readMap(node *yaml.Node, read func(key string, value *yaml.Node) error) error {
	if node.Kind != yaml.MappingNode {
		return lineError{fmt.Errorf("line %d: expected lines of name: value", node.Line)}
	}
	seen := map[string]bool{}
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := pair[0], pair[1]
		if value.Kind == yaml.AliasNode {
			value = value.Alias
		}
		err := fmt.Errorf("%.40q is given twice", key.Value)
		if !seen[key.Value] {
			seen[key.Value], err = true, read(key.Value, value)
		}
		if _, placed := errors.AsType[lineError](err); placed {
			return err
		} else if err != nil {
			return lineError{fmt.Errorf("line %d: %w", key.Line, err)}
		}
	}
	return nil
}

func readFields(node *yaml.Node, known fields) error {
	return readMap(node, func(key string, value *yaml.Node) error {
		if known[key] == nil {
			return fmt.Errorf("%.40q is not a field here; the fields are %s", key, join(slices.Sorted(maps.Keys(known))))
		}
		return known[key](value)
	})
}

func scalar(set func(text string) error) reader {
	return func(node *yaml.Node) error {
		if node.Kind != yaml.ScalarNode || node.Value == "" {
			return errors.New("expected a single value")
		}
		return set(node.Value)
	}
}

func money(field *Money, step Money) reader {
	return scalar(func(text string) (err error) {
		if *field, err = ParseMoney(text); err == nil && *field%step != 0 {
			return fmt.Errorf("%s is not a multiple of %s", *field, step)
		}
		return err
	})
}

func oneOf[Value ~string](name string, value, first, second Value) error {
	if value != first && value != second {
		return fmt.Errorf("%s must be %s or %s", name, first, second)
	}
	return nil
}
