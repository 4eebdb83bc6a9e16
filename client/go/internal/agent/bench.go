package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"opd.example/opd"
)

func printMedian(rounds int, work func()) {
	for range min(rounds, 1000) {
		work()
	}
	times := make([]time.Duration, rounds)
	for i := range times {
		start := time.Now()
		work()
		times[i] = time.Since(start)
	}
	slices.Sort(times)
	fmt.Println(times[rounds/2].Nanoseconds())
}

// A round frees the result of the one before.
func benchAdd(ctx context.Context, c *opd.Client, rounds int) {
	x := must(c.Tensor(ctx, []float32{1, 2, 3, 4}))
	y := must(c.Tensor(ctx, []float32{10, 20, 30, 40}))
	var sum *opd.Tensor
	printMedian(rounds, func() {
		sum.Free()
		sum = must(c.Call(ctx, "add", x, y))
	})
	if got := must(opd.Read[float32](ctx, sum)); !slices.Equal(got, []float32{11, 22, 33, 44}) {
		log.Fatalf("wrong sum: %v", got)
	}
}

func benchTransfer(ctx context.Context, c *opd.Client, bytes int) {
	before := memory("VmRSS")
	sent := make([]float32, bytes/4)
	for i := range sent {
		sent[i] = float32(i % 65521)
	}
	start := time.Now()
	received := must(opd.Read[float32](ctx, must(c.Tensor(ctx, sent))))
	elapsed := time.Since(start)
	if !slices.Equal(sent, received) {
		log.Fatal("the tensor came back changed")
	}
	fmt.Println(elapsed.Seconds(), memory("VmHWM")-before)
}

func memory(field string) int {
	status := must(os.ReadFile("/proc/self/status"))
	return 1024 * must(strconv.Atoi(string(regexp.MustCompile(field + `:\s*(\d+)`).FindSubmatch(status)[1])))
}

// The echo is one bidirectional stream, as a session is, with the same fixed windows. Its message is
// plain bytes, as many as the request for an add has, and one goroutine sends and receives.
const (
	echoWindow = 8 << 20
	echoSize   = 40
)

var echoStream = grpc.StreamDesc{
	StreamName:    "Echo",
	ServerStreams: true,
	ClientStreams: true,
	Handler: func(_ any, stream grpc.ServerStream) error {
		var message wrapperspb.BytesValue
		for stream.RecvMsg(&message) == nil && stream.SendMsg(&message) == nil {
		}
		return nil
	},
}

func serveEcho(socket string) {
	server := grpc.NewServer(grpc.StaticStreamWindowSize(echoWindow), grpc.StaticConnWindowSize(echoWindow))
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "Echo", Streams: []grpc.StreamDesc{echoStream}}, nil)
	go server.Serve(must(net.Listen("unix", socket)))
	fmt.Println("ready")
	awaitEndOfInput()
}

func benchEcho(ctx context.Context, rounds int) {
	folder := must(os.MkdirTemp("", "opd-echo"))
	defer os.RemoveAll(folder)
	socket := filepath.Join(folder, "echo.sock")
	server := exec.Command(must(os.Executable()), "serve-echo", socket)
	input, output := must(server.StdinPipe()), must(server.StdoutPipe())
	check(server.Start())
	must(bufio.NewReader(output).ReadString('\n'))

	conn := must(grpc.NewClient("unix:"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithStaticStreamWindowSize(echoWindow), grpc.WithStaticConnWindowSize(echoWindow)))
	stream := must(conn.NewStream(ctx, &echoStream, "/Echo/Echo"))
	sent, received := wrapperspb.Bytes(make([]byte, echoSize)), new(wrapperspb.BytesValue)
	printMedian(rounds, func() {
		check(stream.SendMsg(sent))
		check(stream.RecvMsg(received))
	})
	if len(received.Value) != echoSize {
		log.Fatalf("wrong echo: %v", received.Value)
	}
	check(input.Close())
	check(server.Wait())
}
