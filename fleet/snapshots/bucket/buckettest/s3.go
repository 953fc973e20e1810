// Package buckettest gives tests a real S3 service.
package buckettest

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

const (
	bucketName = "paddock"
	accessKey  = "paddocktest"
	region     = "us-east-1"
	probeName  = "probe"

	startTimeout = 2 * time.Minute
	// startAttempts allows for another process taking a port before SeaweedFS binds it.
	startAttempts = 3
	logTailBytes  = 4 << 10
)

var errExited = errors.New("it exited")

// S3 starts SeaweedFS on loopback until the test ends, and returns the URL of an
// empty bucket in it, credentials included. That takes about 16 s.
// Without the weed program the test is skipped, or fails if CI is true.
func S3(t testing.TB) string {
	t.Helper()
	weed, err := findWeed()
	if err != nil {
		if os.Getenv("CI") == "true" {
			t.Fatal(err)
		}
		t.Skip(err)
	}
	for attempt := 1; ; attempt++ {
		url, err := start(t, weed)
		if err == nil {
			return url
		}
		if !errors.Is(err, errExited) || attempt == startAttempts {
			t.Fatalf("start SeaweedFS: %v", err)
		}
	}
}

func findWeed() (string, error) {
	dir, err := os.Getwd()
	for ; err == nil && dir != "/"; dir = filepath.Dir(dir) {
		if path, err := exec.LookPath(filepath.Join(dir, ".tools/seaweedfs/bin/weed")); err == nil {
			return path, nil
		}
	}
	path, err := exec.LookPath("weed")
	if err != nil {
		return "", errors.New("SeaweedFS's weed is neither in .tools/seaweedfs/bin nor in PATH")
	}
	return path, nil
}

func start(t testing.TB, weed string) (url string, err error) {
	dir, secret := t.TempDir(), rand.Text()
	identities := fmt.Sprintf(`{"identities":[{"name":"test","credentials":[{"accessKey":%q,"secretKey":%q}],
		"actions":["Admin","Read","Write","List"]}]}`, accessKey, secret)
	if err := os.WriteFile(filepath.Join(dir, "s3.json"), []byte(identities), 0o600); err != nil {
		return "", err
	}
	args, endpoint, err := serverArgs(t)
	if err != nil {
		return "", err
	}
	log, err := os.Create(filepath.Join(dir, "log"))
	if err != nil {
		return "", err
	}
	defer log.Close()
	cmd := exec.Command(weed, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, log, log
	cmd.Env = []string{"HOME=" + dir, "TMPDIR=" + dir}
	running, err := supervise(t, cmd)
	if err != nil {
		return "", err
	}
	if err := awaitBucket(running, endpoint, secret); err != nil {
		output, _ := os.ReadFile(log.Name())
		return "", fmt.Errorf("%w\n%s", err, output[max(0, len(output)-logTailBytes):])
	}
	return fmt.Sprintf("s3://%s:%s@%s?endpoint=http://%s&region=%s", accessKey, secret, bucketName, endpoint, region), nil
}

func serverArgs(t testing.TB) (args []string, endpoint string, err error) {
	args = []string{
		"server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none",
		"-master.volumeSizeLimitMB=1024", "-volume.max=64", "-volume.minFreeSpace=64MiB",
		"-filer", "-filer.localSocket=filer.sock",
		"-s3", "-s3.config=s3.json", "-s3.localSocket=s3.sock", "-s3.port.iceberg=0",
	}
	for _, part := range []string{"master", "volume", "filer", "s3"} {
		var ports [2]int
		for i := range ports {
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			if err != nil {
				return nil, "", err
			}
			defer listener.Close() // held until the end, so that the ports differ
			ports[i] = listener.Addr().(*net.TCPAddr).Port
		}
		args = append(args, fmt.Sprintf("-%s.port=%d", part, ports[0]), fmt.Sprintf("-%s.port.grpc=%d", part, ports[1]))
		endpoint = fmt.Sprintf("127.0.0.1:%d", ports[0])
		// No flag moves this socket.
		t.Cleanup(func() { os.Remove(fmt.Sprintf("/tmp/seaweedfs-%s-grpc-%d.sock", part, ports[1])) })
	}
	return args, endpoint, nil
}

// supervise runs cmd until the test or its process ends. The context ends when cmd does.
func supervise(t testing.TB, cmd *exec.Cmd) (context.Context, error) {
	running, exited := context.WithCancelCause(context.Background())
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	started := make(chan error)
	go func() {
		defer exited(errExited)
		runtime.LockOSThread() // the signal comes when the starting thread ends
		err := cmd.Start()
		if started <- err; err == nil {
			_ = cmd.Wait()
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		<-running.Done()
	})
	return running, nil
}

// awaitBucket makes the bucket, and waits until it has taken two writes: SeaweedFS
// takes a first at once, and then holds the others until it has been up for 15 s.
func awaitBucket(ctx context.Context, endpoint, secret string) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	client, err := minio.New(endpoint, &minio.Options{Creds: credentials.NewStaticV4(accessKey, secret, ""), Region: region, MaxRetries: 1})
	if err != nil {
		return err
	}
	for written := 0; written < 2; {
		if err = probe(ctx, client); err == nil {
			written++
		}
		select {
		case <-time.After(50 * time.Millisecond):
		case <-ctx.Done():
			return errors.Join(context.Cause(ctx), err)
		}
	}
	return client.RemoveObject(ctx, bucketName, probeName, minio.RemoveObjectOptions{})
}

func probe(ctx context.Context, client *minio.Client) error {
	_ = client.MakeBucket(ctx, bucketName, minio.MakeBucketOptions{}) // the write shows whether it exists
	data := make([]byte, 64<<10)                                      // too large to be kept inline
	_, err := client.PutObject(ctx, bucketName, probeName, bytes.NewReader(data), int64(len(data)), minio.PutObjectOptions{})
	return err
}
