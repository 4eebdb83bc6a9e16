package opd

import (
	"math"
	"strconv"
)

// Float16 holds the bits of an IEEE half-precision number. Make one with [ToFloat16]: a conversion
// such as Float16(1) gives the number with those bits.
type Float16 uint16

// BFloat16 holds the upper half of a float32's bits. Make one with [ToBFloat16].
type BFloat16 uint16

// ToFloat16 rounds to the nearest, and a tie to even.
func ToFloat16(x float32) Float16 {
	sign := Float16(math.Float32bits(x) >> 16 & 0x8000)
	size := math.Abs(float64(x))
	switch {
	case x != x:
		return sign | 0x7e00
	case size >= 65520: // halfway from the largest number to 2^16
		return sign | 0x7c00
	case size < 0x1p-14:
		return sign | Float16(math.RoundToEven(size*0x1p24))
	}
	// The leading 1 of the significand carries into the exponent, as does rounding up.
	fraction, exponent := math.Frexp(size)
	return sign | Float16((exponent+13)<<10+int(math.RoundToEven(fraction*0x1p11)))
}

// Float32 is exact.
func (h Float16) Float32() float32 {
	sign, exponent, fraction := uint32(h&0x8000)<<16, uint32(h>>10&0x1f), uint32(h&0x3ff)
	switch exponent {
	case 0:
		return math.Float32frombits(sign | math.Float32bits(float32(fraction)*0x1p-24))
	case 0x1f:
		return math.Float32frombits(sign | 0xff<<23 | fraction<<13)
	}
	return math.Float32frombits(sign | (exponent+127-15)<<23 | fraction<<13)
}

func (h Float16) String() string { return formatHalf(h.Float32()) }

// ToBFloat16 rounds to the nearest, and a tie to even.
func ToBFloat16(x float32) BFloat16 {
	bits := math.Float32bits(x)
	if x != x {
		return BFloat16(bits>>16 | 0x40)
	}
	return BFloat16((bits + 0x7fff + bits>>16&1) >> 16)
}

// Float32 is exact.
func (h BFloat16) Float32() float32 { return math.Float32frombits(uint32(h) << 16) }

func (h BFloat16) String() string { return formatHalf(h.Float32()) }

// Five digits tell any two numbers of 16 bits apart.
func formatHalf(x float32) string { return strconv.FormatFloat(float64(x), 'g', 5, 32) }
