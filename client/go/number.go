package opd

import "reflect"

// A caller may give a bare number for a tensor or a Scalar. It is a bool, an int64 or a float64.

func floatOf(number any) float64 {
	switch number := number.(type) {
	case float64:
		return number
	case int64:
		return float64(number)
	case bool:
		if number {
			return 1
		}
	}
	return 0
}

// numberAs gives a number the type of the tensors that it is used with, if promotion would.
func numberAs[T Element](number any) ([]T, error) {
	data := make([]T, 1)
	to := reflect.ValueOf(data).Index(0)
	integer, isInt := number.(int64)
	truth, isBool := number.(bool)
	if truth {
		integer = 1
	}
	switch {
	case to.Type() == elementTypes["float16"]:
		to.SetUint(uint64(ToFloat16(float32(floatOf(number)))))
	case to.Type() == elementTypes["bfloat16"]:
		to.SetUint(uint64(ToBFloat16(float32(floatOf(number)))))
	case to.CanFloat():
		to.SetFloat(floatOf(number))
	case (isInt || isBool) && to.CanInt() && !to.OverflowInt(integer):
		to.SetInt(integer)
	case (isInt || isBool) && to.CanUint() && !to.OverflowUint(uint64(integer)):
		to.SetUint(uint64(integer))
	case isBool:
		to.SetBool(truth)
	default:
		return nil, invalid("expected a tensor of %s, got the number %v", DTypeOf[T](), number)
	}
	return data, nil
}
