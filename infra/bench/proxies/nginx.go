package proxies

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"paddock/infra/bench/rig"
)

// nginxConfig logs each request, as the gateway does. Its paths are relative to the rig's folder.
const nginxConfig = `daemon off;
user root;
pid nginx.pid;
worker_processes auto;
events {}
http {
    access_log nginx-access.log;
    client_body_temp_path nginx-temp;
    proxy_temp_path nginx-temp;
    fastcgi_temp_path nginx-temp;
    uwsgi_temp_path nginx-temp;
    scgi_temp_path nginx-temp;
    keepalive_requests 1000000000;
    upstream origin {
        server {origin};
        keepalive 64;
        keepalive_requests 1000000000;
    }
    server {
        listen {listen} ssl reuseport;
        ssl_protocols TLSv1.3;
        ssl_certificate {leaf};
        ssl_certificate_key {leaf};
        location / {
            proxy_pass https://origin;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_set_header Host {name};
            proxy_set_header Authorization "{authorization}";
            proxy_ssl_protocols TLSv1.3;
            proxy_ssl_server_name on;
            proxy_ssl_name {name};
            proxy_ssl_verify on;
            proxy_ssl_trusted_certificate {authority};
            proxy_buffering off;
            proxy_buffer_size 256k;
            proxy_buffers 4 256k;
        }
    }
}
`

// FindNginx returns the path of nginx, and its version.
func FindNginx(ctx context.Context) (path, version string, err error) {
	if path, err = rig.Tool("nginx", "nginx-light"); err != nil {
		return "", "", err
	}
	output, err := exec.CommandContext(ctx, path, "-v").CombinedOutput()
	if err != nil {
		return "", "", fmt.Errorf("nginx -v: %w: %s", err, output)
	}
	return path, strings.TrimSpace(string(output)), nil
}

// StartNginx serves at the address Nginx, until the rig is closed.
func (r *Rig) StartNginx(ctx context.Context, path string) error {
	config := strings.NewReplacer(
		"{origin}", https(Direct).String(), "{listen}", https(Nginx).String(), "{name}", originName,
		"{leaf}", leafFile, "{authority}", authorityFile, "{authorization}", authorization,
	).Replace(nginxConfig)
	if err := os.WriteFile(filepath.Join(r.dir, "nginx.conf"), []byte(config), 0o600); err != nil {
		return err
	}
	_, err := r.spawn(ctx, exec.Command(path, "-p", r.dir, "-c", "nginx.conf", "-e", "stderr"), "nginx", Nginx)
	return err
}
