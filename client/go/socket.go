package opd

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
)

// A target is a daemon to connect to. All but its name is for TCP.
type target struct {
	name     string // a path, or tcp://HOST:PORT
	hostPort string
	token    string
	tls      *tls.Config
}

var tcpAddress = regexp.MustCompile(`^tcp://((?:[\w.-]+|\[[\w.:%-]+\]):(\d{1,5}))$`)

// A peer that has vanished is noticed after a minute of quiet.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: 30 * time.Second, Interval: 5 * time.Second, Count: 6}

func findTarget(o connectOptions) (t target, err error) {
	if t.name = o.socket; t.name == "" {
		if t.name, err = defaultSocket(); err != nil {
			return t, err
		}
	}
	if !strings.HasPrefix(t.name, "tcp://") {
		if o.tls != nil {
			return t, invalid("TLS needs an address of the form tcp://HOST:PORT, not %s", t.name)
		}
		return t, nil
	}
	parts := tcpAddress.FindStringSubmatch(t.name)
	if parts == nil || !isPort(parts[2]) {
		// It is not quoted, since a token may have been put in it.
		return t, invalid("a TCP address must be tcp://HOST:PORT, with a port from 1 to 65535")
	}
	t.hostPort, t.tls = parts[1], o.tls
	t.token, err = readToken(t.name, o.tokenFile)
	return t, err
}

func isPort(digits string) bool {
	port, err := strconv.ParseUint(digits, 10, 16)
	return err == nil && port > 0
}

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

func (t target) dial(ctx context.Context) (net.Conn, error) {
	if t.hostPort != "" {
		conn, err := (&net.Dialer{KeepAliveConfig: keepAlive}).DialContext(ctx, "tcp", t.hostPort)
		if err != nil {
			return nil, t.unreachable(ctx, err, "a daemon listens on TCP only with --tcp")
		}
		return conn, nil
	}
	path := t.name
	if strings.HasPrefix(path, "@") {
		path = "./" + path // to Go it would name an abstract socket, and to the daemon it is a file
	}
	if most := len(syscall.RawSockaddrUnix{}.Path) - 1; len(path) > most {
		return nil, invalid("the socket's path is longer than %d bytes: %s", most, path)
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if errors.Is(err, syscall.EACCES) {
		return nil, fail(codes.PermissionDenied, "this user may not open %s; a daemon lets in other users with --group", path)
	}
	if err != nil {
		return nil, t.unreachable(ctx, err, "start one with `opd`, or set OPD_SOCKET to its socket")
	}
	if err := checkUser(conn.(*net.UnixConn), path); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

func (t target) unreachable(ctx context.Context, err error, hint string) error {
	if ctx.Err() != nil {
		return within(ctx.Err(), "connecting to %s", t.name)
	}
	if cause, ok := errors.AsType[syscall.Errno](err); ok {
		err = cause
	}
	return fail(codes.Unavailable, "no daemon at %s (%v); %s", t.name, err, hint)
}

func checkUser(conn *net.UnixConn, path string) error {
	uid, err := peerUser(conn)
	if err != nil {
		return fail(codes.PermissionDenied, "cannot tell whose the daemon at %s is: %v", path, err)
	}
	if !isTrusted(uid) {
		return fail(codes.PermissionDenied,
			"the daemon at %s belongs to another user, %d; to trust it, set OPD_DAEMON_USER to that user's name or number", path, uid)
	}
	return nil
}

func peerUser(conn *net.UnixConn) (uint32, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var peer *syscall.Ucred
	ask := func(fd uintptr) {
		peer, err = syscall.GetsockoptUcred(int(fd), syscall.SOL_SOCKET, syscall.SO_PEERCRED)
	}
	if failure := raw.Control(ask); failure != nil || err != nil {
		return 0, cmp.Or(failure, err)
	}
	return peer.Uid, nil
}

func isTrusted(uid uint32) bool {
	if uid == 0 || int(uid) == os.Geteuid() {
		return true
	}
	name := os.Getenv("OPD_DAEMON_USER")
	if number, err := strconv.ParseUint(name, 10, 32); err == nil {
		return uint32(number) == uid
	}
	named, err := user.Lookup(name)
	return err == nil && named.Uid == fmt.Sprint(uid)
}
