// Package opd calls the operators of an opd daemon and hosts kernels for it, over gRPC.
//
// [Connect] gives a [Client], which any number of goroutines may share. [Client.Call] runs an
// operator and leaves its result in the daemon as a [Tensor]; [Read] copies that into a slice.
// [Client.Define] and [Client.Kernel] add an operator that a Go function serves for all clients.
//
// Layers act on calls from any process: see [Client.CreateKey], [Client.CreateMode], [Client.Vmap]
// and [Autocast]. [With] turns them on for all the calls of a context.
//
// A context's deadline reaches the daemon, which stops the work. When a context is cancelled the
// call returns at once, and the daemon stops it unless it has begun to write a tensor.
package opd

// Version is the release of opd that this package belongs to.
const Version = "0.1.0"

// protocol is the one version of the daemon's protocol that this package speaks.
const protocol = 1
