// Example calls a built-in operator, then hosts a kernel and calls that.
package main

import (
	"context"
	"fmt"
	"log"

	"opd.example/opd"
)

func twice(x opd.Array[float32]) opd.Array[float32] {
	for i := range x.Data {
		x.Data[i] *= 2
	}
	return x
}

func run(ctx context.Context) error {
	c, err := opd.Connect(ctx)
	if err != nil {
		return err
	}
	defer c.Close()

	y, err := c.Call(ctx, "aten::linear", [][]float32{{1, 2, 3}}, [][]float32{{1, 0, 0}, {1, 1, 1}})
	if err != nil {
		return err
	}
	fmt.Println(y)

	if _, err := c.Define(ctx, "demo::twice(Tensor x) -> Tensor"); err != nil {
		return err
	}
	if _, err := c.Kernel(ctx, "demo::twice", "CPU", twice); err != nil {
		return err
	}
	z, err := c.Call(ctx, "demo::twice", y)
	if err != nil {
		return err
	}
	numbers, err := opd.Read[float32](ctx, z)
	if err != nil {
		return err
	}
	fmt.Println(numbers)
	return nil
}

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}
