package opd

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"google.golang.org/grpc/codes"
)

// defaultSocket finds the socket as the daemon does.
func defaultSocket() (string, error) {
	if path := os.Getenv("OPD_SOCKET"); path != "" {
		return path, nil
	}
	if folder := os.Getenv("XDG_RUNTIME_DIR"); folder != "" {
		return filepath.Join(folder, "opd.sock"), nil
	}
	// Anyone can make a folder of this name, and then stand in for the daemon.
	folder := filepath.Join(os.TempDir(), fmt.Sprint("opd-", os.Geteuid()))
	if about, err := os.Lstat(folder); err == nil && !isPrivateFolder(about) {
		return "", fail(codes.PermissionDenied, "%s must be a folder of this user's, with mode 0700", folder)
	}
	return filepath.Join(folder, "opd.sock"), nil
}

func isPrivateFolder(about os.FileInfo) bool {
	owner := int(about.Sys().(*syscall.Stat_t).Uid)
	return about.IsDir() && owner == os.Geteuid() && about.Mode().Perm()&0o077 == 0
}

func dial(ctx context.Context, path string) (net.Conn, error) {
	if strings.HasPrefix(path, "@") {
		path = "./" + path // to Go it would name an abstract socket, and to the daemon it is a file
	}
	if most := len(syscall.RawSockaddrUnix{}.Path) - 1; len(path) > most {
		return nil, invalid("the socket's path is longer than %d bytes: %s", most, path)
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	switch {
	case err == nil:
		return conn, nil
	case ctx.Err() != nil:
		return nil, asError(ctx.Err())
	}
	if cause, ok := errors.AsType[syscall.Errno](err); ok {
		err = cause
	}
	return nil, fail(codes.Unavailable,
		"no daemon at %s (%v); start one with `opd`, or set OPD_SOCKET to its socket", path, err)
}
