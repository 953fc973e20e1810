package templates

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"paddock/fleet/nodes"
	"paddock/fleet/templates/internal/queries"
	"paddock/fleet/templates/platform"
	"paddock/fleet/templates/startup"
	"paddock/fleet/workerpb"
	"paddock/tenants/db"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/vm"
)

// ConfigVersion is the format of a stored Config.
const ConfigVersion = 1

// Config is what a template says besides its snapshot.
type Config struct {
	Version int               `json:"version"`
	Env     map[string]string `json:"env,omitzero"`
	User    string            `json:"user,omitzero"`
	Workdir string            `json:"workdir,omitzero"`
	Startup startup.Commands  `json:"startup,omitzero"`
	// EgressProfile is the build's, under which Startup runs again at another size.
	EgressProfile string `json:"egress_profile,omitzero"`
}

// Selection is what a reference means at one moment.
type Selection struct {
	Name   string
	Size   vm.Size
	Config Config

	// The rest is empty for the platform's templates.
	Template id.Template
	Build    id.Build
	Snapshot id.Snapshot
	Stage    id.Snapshot // from before the start command

	compat, hostKernel string
}

// PlatformNames lists the platform's templates.
func PlatformNames() []string { return append([]string{Base}, platform.Names()...) }

// Platform returns one of the platform's templates.
func Platform(name string) (Selection, bool) {
	if name == Base {
		return Selection{Name: Base, Size: workerpb.BaseSize}, true
	}
	t, ok := platform.Find(name)
	return Selection{Name: name, Size: t.Size, Config: Config{Env: t.Env, Startup: startup.Commands{Start: t.Start, Ready: t.Ready, User: t.User}}}, ok
}

// Select resolves a reference, which is base if empty, within a tenant's
// transaction. The build is kept until that ends. The platform's need no query.
func Select(ctx context.Context, tx pgx.Tx, text string) (Selection, error) {
	ref, err := ParseRef(cmp.Or(text, Base))
	if err != nil {
		return Selection{}, err
	}
	tag := cmp.Or(ref.Tag, DefaultTag)
	if found, ok := Platform(ref.Template); ok && ref.Build == "" && (tag == DefaultTag || tag == "latest") {
		return found, nil
	}
	row, err := queries.New(tx).SelectBuild(ctx, queries.SelectBuildParams{Template: ref.Template, Tag: tag, Build: string(ref.Build)})
	if errors.Is(err, pgx.ErrNoRows) {
		return Selection{}, ErrMissing(text)
	} else if err != nil {
		return Selection{}, err
	}
	found := Selection{
		Name: row.Name, Size: vm.Size{VCPUs: int(row.Vcpus), MemoryMiB: int(row.MemoryMib), DiskMiB: int(row.DiskMib)},
		Template: row.TemplateID, Build: row.ID, Snapshot: row.SnapshotID, Stage: row.StageSnapshotID, compat: row.Compat, hostKernel: row.HostKernel,
	}
	if err := json.Unmarshal(row.Config, &found.Config); err != nil || found.Config.Version != ConfigVersion {
		return Selection{}, errors.Join(fmt.Errorf("the settings of build %s are not in format %d", row.ID, ConfigVersion), err)
	}
	return found, nil
}

// CheckDisk refuses a disk that is smaller than the template's file system, which can only grow.
func (s Selection) CheckDisk(diskMiB int) error {
	least := s.Size.DiskMiB
	if s.Build == "" {
		t, _ := platform.Find(s.Name)
		least = t.Disk.MiB
	}
	if diskMiB < least {
		return fault.New(fault.Invalid, "size_impossible", "disk_mib must be at least %d for the template %s: a disk can only grow", least, s.Name)
	}
	return nil
}

// Booted returns the snapshot that a placed sandbox of a size starts from, or the
// empty ID if the selection has yet to boot at that size on such a node.
func (s Selection) Booted(ctx context.Context, tx pgx.Tx, on nodes.Placement, size vm.Size) (id.Snapshot, error) {
	switch {
	case s.Build == "":
		return find(ctx, tx, on.BaseBuild, s.Name, size)
	case size == s.Size && on.Compat == s.compat:
		return s.Snapshot, nil
	}
	return orNone(queries.New(tx).FindBoot(ctx, queries.FindBootParams{
		BuildID: s.Build, Compat: on.Compat, Vcpus: int32(size.VCPUs), MemoryMib: int32(size.MemoryMiB), DiskMib: int32(size.DiskMiB),
	}))
}

// SaveBoot records a snapshot of a build for Booted, unless it has one like it or is gone.
func SaveBoot(ctx context.Context, tx pgx.Tx, build id.Build, snapshot id.Snapshot) error {
	return queries.New(tx).InsertBoot(ctx, queries.InsertBootParams{Build: build, Snapshot: snapshot})
}

// RequireName refuses a name that is neither the platform's nor one that the tenant has begun a build of.
func RequireName(ctx context.Context, database *db.DB, tenant id.Tenant, name string) (err error) {
	_, known := Platform(name)
	if !known && CheckName(name) == nil {
		known, err = queries.New(database.System()).NameInUse(ctx, queries.NameInUseParams{TenantID: tenant, Name: name})
	}
	if err == nil && !known {
		return ErrMissing(name)
	}
	return err
}
