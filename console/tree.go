package console

import (
	"cmp"
	"slices"

	"paddock/fleet/survey"
	"paddock/tenants/id"
	"paddock/tenants/members"
	"paddock/web"
)

func (s *server) treeRoutes() {
	s.team("GET /sandboxes/{sandbox}/checkpoints", members.Viewer, s.showTree)
	s.team("POST /sandboxes/{sandbox}/checkpoints/delete", members.Developer, s.deleteCheckpoint).orShow(s.showTree)
}

func (s *server) showTree(v *visit) error {
	sb, view, err := s.openTab(v, web.TabTree)
	if err != nil {
		return err
	}
	family, err := s.Survey.Family(v.ctx, v.caller, sb.ID)
	if err != nil {
		return err
	}
	return v.page(web.TreePage(view, web.Tree{Root: branchOf(family.Root), Partial: family.Partial}))
}

func branchOf(relative *survey.Relative) web.Branch {
	branch := web.Branch{Sandbox: string(relative.ID), State: string(relative.State), Time: relative.CreatedAt, Under: each(relative.Forks, branchOf)}
	for _, checkpoint := range relative.Checkpoints {
		name := cmp.Or(checkpoint.Name, string(checkpoint.ID))
		if checkpoint.Rolling {
			name = "Rolling checkpoint"
		}
		branch.Under = append(branch.Under, web.Branch{
			Checkpoint: string(checkpoint.ID), Name: name, Time: checkpoint.CreatedAt, Restored: checkpoint.ID == relative.RecoveredFrom,
		})
	}
	slices.SortStableFunc(branch.Under, func(a, b web.Branch) int { return a.Time.Compare(b.Time) })
	return branch
}

func (s *server) deleteCheckpoint(v *visit) error {
	if err := s.Fleet.DeleteCheckpoint(v.ctx, v.caller, id.Checkpoint(v.value("checkpoint"))); err != nil {
		return err
	}
	return v.done(v.tabPath(web.TabTree), "The checkpoint is deleted.")
}
