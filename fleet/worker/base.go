package worker

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"paddock/fleet/templates/platform"
	"paddock/fleet/templates/startup"
	"paddock/fleet/workerpb"
	"paddock/tenants/fault"
	"paddock/vm"
	"paddock/vm/guestpb"
	"paddock/vm/image"
	"paddock/vm/volume"
)

// Images is what this worker boots.
type Images struct {
	Kernel, Initramfs, Base image.Image
	// Cache makes the disks of the platform's other templates, when they are first wanted.
	Cache image.Cache
}

// baseBuild is equal on two workers if a base snapshot that one boots serves the other.
func (w *Worker) baseBuild() string {
	images := w.config.Images
	sum := sha256.Sum256([]byte(strings.Join([]string{images.Kernel.Digest, images.Initramfs.Digest, images.Base.Digest, w.host.Compat().Key()}, " ")))
	return hex.EncodeToString(sum[:16])
}

const (
	// trustRootFile is where a guest keeps the root of the gateway's certificates.
	trustRootFile = "/usr/local/share/ca-certificates/paddock.crt"
	trustBundle   = "/etc/ssl/certs/ca-certificates.crt"
	// trustScript does what update-ca-certificates would, for one certificate and in far less time.
	trustScript = `set -e; cat >` + trustRootFile + `; cat ` + trustRootFile + ` >>` + trustBundle + `
cd /etc/ssl/certs; ln -s ` + trustRootFile + ` paddock.pem; ln -s paddock.pem "$(openssl x509 -noout -subject_hash -in paddock.pem).0"`
	// baseWarmUp brings the usual programs into the snapshot's page cache.
	baseWarmUp = "python3 -c pass"
)

// trustEnv points the programs that bring their own roots at the system's.
var trustEnv = map[string]string{"SSL_CERT_FILE": trustBundle, "REQUESTS_CA_BUNDLE": trustBundle, "NODE_EXTRA_CA_CERTS": trustRootFile}

// BuildBase implements workerpb.WorkerServiceHandler.
func (w *Worker) BuildBase(ctx context.Context, request *workerpb.BuildBaseRequest) (*workerpb.CaptureResponse, error) {
	var reply *workerpb.CaptureResponse
	err := w.answer(ctx, func(callCtx context.Context) (err error) {
		// No server asks for the same snapshot twice, so there is no use in going on alone.
		callCtx, cancel := context.WithCancel(callCtx)
		defer cancel()
		defer context.AfterFunc(ctx, cancel)()
		reply, err = w.buildBase(callCtx, request)
		return err
	})
	return reply, err
}

func (w *Worker) buildBase(ctx context.Context, request *workerpb.BuildBaseRequest) (*workerpb.CaptureResponse, error) {
	template, other := platform.Find(request.GetTemplate())
	if request.GetBaseBuild() != platform.Build(w.baseBuild(), request.GetTemplate()) {
		return nil, fault.New(fault.Unavailable, "worker_changed", "the worker's image of the template has just changed, or is of another release than the server's")
	}
	source, folder := w.config.Images.Base, "base"
	if other {
		var err error
		if source, err = w.config.Images.Cache.Disk(ctx, template.Disk); err != nil {
			return nil, err
		}
		folder += "-" + request.GetTemplate()
	}
	disk, err := w.localDisk(ctx, folder, source)
	if err != nil {
		return nil, err
	}
	size := request.GetSize().VM()
	defer w.pool.yield(size)()
	w.pool.trim()
	entry, err := w.cache.Create(request.GetSnapshot().GetId(), func(dir string) error {
		machine, err := w.boot(ctx, disk, size)
		if err != nil {
			return err
		}
		defer w.discard(machine)
		trust := &guestpb.StartRequest{Command: trustScript, User: "root", Stdin: request.GetTrustRoot()}
		if err := warmUp(ctx, machine, trust, &guestpb.StartRequest{Command: baseWarmUp}); err != nil {
			return err
		}
		if other {
			if err := startPlatform(ctx, machine, template); err != nil {
				return err
			}
		}
		w.syncDisk(ctx, machine)
		_, err = machine.Snapshot(ctx, dir, false)
		return err
	})
	if err != nil {
		return nil, err
	}
	defer entry.Release()
	return w.upload(ctx, entry, request.GetSnapshot(), request.GetParent())
}

func startPlatform(ctx context.Context, machine *vm.Machine, template platform.Template) error {
	env := maps.Clone(trustEnv)
	maps.Copy(env, template.Env)
	if err := machine.Prepare(ctx, vm.Identity{Env: env}); err != nil {
		return err
	}
	commands := startup.Commands{Start: template.Start, Ready: template.Ready, User: template.User}
	if err := commands.Launch(ctx, machine.Agent()); err != nil {
		return err
	}
	return commands.Await(ctx, machine.Agent())
}

// localDisk returns an image's copy in a folder of the volume, which every size's disk is a reflink of.
func (w *Worker) localDisk(ctx context.Context, folder string, base image.Image) (string, error) {
	w.baseCopy.Lock()
	defer w.baseCopy.Unlock()
	dir := filepath.Join(w.config.Volume.Path(), folder)
	path := filepath.Join(dir, base.Digest)
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return "", err
	}
	if err := volume.Copy(ctx, path+".new", base.Path); err != nil {
		return "", err
	}
	// The rename must not survive a power cut that the data does not.
	file, err := os.Open(path + ".new")
	if err != nil {
		return "", err
	}
	defer file.Close()
	if err := file.Sync(); err != nil {
		return "", err
	}
	return path, os.Rename(file.Name(), path)
}

// warmUp prepares a running machine that belongs to nobody yet, and runs commands in it.
func warmUp(ctx context.Context, machine *vm.Machine, commands ...*guestpb.StartRequest) error {
	ctx, cancel := context.WithTimeout(ctx, 4*prepareTimeout)
	defer cancel()
	err := machine.Prepare(ctx, vm.Identity{Hostname: "paddock", Env: trustEnv, Restored: true})
	for _, command := range commands {
		if err == nil {
			err = run(ctx, machine, command)
		}
	}
	return err
}

func run(ctx context.Context, machine *vm.Machine, command *guestpb.StartRequest) error {
	command.Id = "warm-up-" + rand.Text()
	events, err := machine.Agent().Run(ctx, command)
	if err != nil {
		return err
	}
	defer events.Close()
	for events.Receive() {
		if code := events.Msg().GetExit().GetExitCode(); code != 0 {
			return fmt.Errorf("%q ended with code %d in a new VM", command.GetCommand(), code)
		}
	}
	return events.Err()
}
