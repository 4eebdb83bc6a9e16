package opd_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"opd.example/opd"
)

// endTLS stands in for a proxy. It gives its address, and the roots that trust it.
func endTLS(t *testing.T, socket string) (string, *x509.CertPool) {
	donor := httptest.NewUnstartedServer(nil) // of a certificate for 127.0.0.1
	donor.EnableHTTP2 = true
	donor.StartTLS()
	donor.Close()
	listener := must(tls.Listen("tcp", "127.0.0.1:0", donor.TLS))
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			front, err := listener.Accept()
			if err != nil {
				return
			}
			back := must(net.Dial("unix", socket))
			go func() { io.Copy(back, front); back.Close() }()
			go func() { io.Copy(front, back); front.Close() }()
		}
	}()
	roots := x509.NewCertPool()
	roots.AddCert(donor.Certificate())
	return "tcp://" + listener.Addr().String(), roots
}

func TestTLSChecksTheCertificate(t *testing.T) {
	d := startDaemon(t)
	address, roots := endTLS(t, d.socket)
	token := filepath.Join(t.TempDir(), "token")
	check(os.WriteFile(token, []byte("0123456789abcdef"), 0o600))
	c := must(opd.Connect(ctx, opd.Socket(address), opd.TokenFile(token), opd.TLS(&tls.Config{RootCAs: roots})))
	defer c.Close()
	holds(t, must(c.Call(ctx, "neg", floats{Data: []float32{1}})), float32(-1))
	fails(t, errorOf(opd.Connect(ctx, opd.Socket(address), opd.TokenFile(token), opd.TLS(nil))), opd.ErrUnavailable, "certificate")
	fails(t, errorOf(opd.Connect(ctx, opd.Socket(d.socket), opd.TLS(nil))), opd.ErrInvalidArgument, "tcp://")
}

func TestASilentDaemonIsGivenUpOn(t *testing.T) {
	socket := filepath.Join(shortFolder(t), "mute.sock")
	defer must(net.Listen("unix", socket)).Close()
	brief, cancel := context.WithTimeout(ctx, 30*time.Millisecond)
	defer cancel()
	fails(t, errorOf(opd.Connect(brief, opd.Socket(socket))), opd.ErrDeadlineExceeded, socket)
}
