package survey

import (
	"context"
	"slices"
	"time"

	"paddock/fleet"
	"paddock/fleet/survey/internal/queries"
	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

// The bounds of a Family.
const (
	MaxGenerations = 16 // above the sandbox, and below it or any of those
	MaxRelatives   = 200
	MaxCheckpoints = 300
)

// Family is the forks that a sandbox is related to.
type Family struct {
	Root    *Relative
	Partial bool // a bound left some out
}

// Relative is a sandbox in any state, with what was made from it, oldest first.
type Relative struct {
	ID            id.Sandbox
	State         fleet.State
	RecoveredFrom id.Checkpoint
	CreatedAt     time.Time
	Checkpoints   []fleet.Checkpoint
	Forks         []*Relative
}

// tree is a Family in the making.
type tree struct {
	Family
	found map[id.Sandbox]*Relative
	order []string // as they were found, the nearest first
}

// Family returns a sandbox's ancestors, and all that descends from them. What descends from the
// sandbox itself is the last to be left out.
func (s *Service) Family(ctx context.Context, caller tenants.Caller, sandbox id.Sandbox) (Family, error) {
	t := tree{found: map[id.Sandbox]*Relative{}}
	err := s.read(ctx, caller, "sandbox.read", string(sandbox), func(q *queries.Queries) error {
		if !sandbox.Valid() {
			return fault.Missing("sandbox")
		}
		if err := t.climb(ctx, q, sandbox); err != nil {
			return err
		}
		line := slices.Clone(t.order)
		for _, parents := range [][]string{line[:1], line[1:]} {
			if err := t.descend(ctx, q, parents); err != nil {
				return err
			}
		}
		return t.addCheckpoints(ctx, q)
	})
	for _, relative := range t.found {
		slices.SortStableFunc(relative.Forks, func(a, b *Relative) int { return a.CreatedAt.Compare(b.CreatedAt) })
		slices.SortFunc(relative.Checkpoints, func(a, b fleet.Checkpoint) int { return a.CreatedAt.Compare(b.CreatedAt) })
	}
	return t.Family, err
}

func (t *tree) add(row queries.ForksRow) *Relative {
	t.found[row.ID] = &Relative{ID: row.ID, State: fleet.State(row.State), RecoveredFrom: row.RecoveredFrom, CreatedAt: row.CreatedAt}
	t.order = append(t.order, string(row.ID))
	return t.found[row.ID]
}

func (t *tree) climb(ctx context.Context, q *queries.Queries, sandbox id.Sandbox) error {
	line, err := q.Ancestors(ctx, queries.AncestorsParams{SandboxID: sandbox, Depth: MaxGenerations})
	if err != nil {
		return err
	}
	if len(line) == 0 {
		return fault.Missing("sandbox")
	}
	for _, row := range line {
		parent := t.add(queries.ForksRow(row))
		if t.Root != nil {
			parent.Forks = []*Relative{t.Root}
		}
		t.Root, t.Partial = parent, row.ParentID != ""
	}
	return nil
}

func (t *tree) descend(ctx context.Context, q *queries.Queries, parents []string) error {
	for depth := 0; len(parents) > 0; depth++ {
		rows, err := q.Forks(ctx, queries.ForksParams{Parents: parents, Size: MaxRelatives + 1})
		if err != nil {
			return err
		}
		parents = nil
		for _, row := range rows {
			if t.found[row.ID] != nil {
				continue
			}
			if len(t.found) == MaxRelatives || depth == MaxGenerations {
				t.Partial = true
				return nil
			}
			parent := t.found[row.ParentID]
			parent.Forks, parents = append(parent.Forks, t.add(row)), append(parents, string(row.ID))
		}
	}
	return nil
}

func (t *tree) addCheckpoints(ctx context.Context, q *queries.Queries) error {
	rows, err := q.Checkpoints(ctx, queries.CheckpointsParams{Sandboxes: t.order, Size: MaxCheckpoints + 1})
	if len(rows) > MaxCheckpoints {
		rows, t.Partial = rows[:MaxCheckpoints], true
	}
	for _, row := range rows {
		of := t.found[row.SandboxID]
		of.Checkpoints = append(of.Checkpoints, fleet.Checkpoint{ID: row.ID, Sandbox: row.SandboxID, Name: row.Name, Rolling: row.Rolling, CreatedAt: row.CreatedAt})
	}
	return err
}
