package aggregate

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"example.com/jobtracker/internal/hadoop/mapreduce/java"
)

func newFunction(name []byte) function {
	switch {
	case isFunction(name, "LongValueSum"):
		return &long{fold: addTimes}
	case isFunction(name, "LongValueMin"):
		return &long{initial: math.MaxInt64, fold: func(least, n, _ int64) (int64, error) { return min(least, n), nil }}
	case isFunction(name, "LongValueMax"):
		return &long{initial: math.MinInt64, fold: func(most, n, _ int64) (int64, error) { return max(most, n), nil }}
	case isFunction(name, "DoubleValueSum"):
		return &doubleSum{}
	case isFunction(name, "StringValueMin"):
		return &extreme{sign: -1}
	case isFunction(name, "StringValueMax"):
		return &extreme{sign: 1}
	case isFunction(name, uniqValueCount):
		return &items{}
	case isFunction(name, valueHistogram):
		return &items{histogram: map[int64]int64{}}
	}
	return nil
}

func parseLong(text []byte) (int64, error) {
	n, err := strconv.ParseInt(string(text), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%.200q is not a whole number of 64 bits", text)
	}
	return n, nil
}

// addTimes adds n to total, count times. Hadoop's sums wrap round to a wrong one.
func addTimes(total, n, count int64) (int64, error) {
	product := n * count
	if sum := total + product; product/count == n && (sum < total) == (product < 0) {
		return sum, nil
	}
	return 0, errors.New("the sum does not fit 64 bits; use DoubleValueSum, or a reducer of your own")
}

type long struct {
	initial, value int64
	fold           func(value, n, count int64) (int64, error)
}

func (l *long) reset()                         { l.value = l.initial }
func (l *long) appendResult(dst []byte) []byte { return strconv.AppendInt(dst, l.value, 10) }

func (l *long) add(value []byte, count int) error {
	n, err := parseLong(value)
	if err == nil {
		l.value, err = l.fold(l.value, n, int64(count))
	}
	return err
}

type doubleSum struct{ sum float64 }

func (d *doubleSum) reset()                         { d.sum = 0 }
func (d *doubleSum) appendResult(dst []byte) []byte { return java.AppendFloat(dst, d.sum, 64) }

func (d *doubleSum) add(value []byte, count int) error {
	f, ok := java.ParseDouble(string(value))
	if !ok {
		return fmt.Errorf("%.200q is not a number", value)
	}
	for range count { // a product would round differently
		d.sum += f
	}
	return nil
}

type extreme struct {
	sign  int
	seen  bool
	value []byte
}

func (e *extreme) reset()                         { e.seen = false }
func (e *extreme) appendResult(dst []byte) []byte { return append(dst, e.value...) }

func (e *extreme) add(value []byte, _ int) error {
	if !e.seen || java.CompareStrings(value, e.value) == e.sign {
		e.seen, e.value = true, append(e.value[:0], value...)
	}
	return nil
}

// items is UniqValueCount or, with a histogram, ValueHistogram.
type items struct {
	distinct  int64
	item      []byte
	count     int64           // of item
	total     int64           // of all items
	histogram map[int64]int64 // how many earlier items had each count
}

func (it *items) reset() {
	it.distinct, it.total = 0, 0
	clear(it.histogram)
}

var one = []byte("1")

func cutCount(value []byte) (item, count []byte) {
	if tab := bytes.LastIndexByte(value, '\t'); tab >= 0 {
		return value[:tab], value[tab+1:]
	}
	return value, one
}

func (it *items) add(item []byte, count int) error {
	digits := one
	if it.histogram != nil {
		item, digits = cutCount(item)
	}
	if it.distinct == 0 || !bytes.Equal(item, it.item) {
		if it.distinct > 0 && it.histogram != nil {
			it.histogram[it.count]++
		}
		it.distinct, it.item, it.count = it.distinct+1, append(it.item[:0], item...), 0
	}
	n, err := parseLong(digits)
	if err == nil {
		it.count += n * int64(count)
		it.total, err = addTimes(it.total, n, int64(count))
	}
	return err
}

func (it *items) appendResult(dst []byte) []byte {
	if it.histogram == nil {
		return strconv.AppendInt(dst, it.distinct, 10)
	}
	it.histogram[it.count]++
	counts := slices.Sorted(maps.Keys(it.histogram))
	var median, passed int64
	for _, count := range counts {
		if passed <= it.distinct/2 {
			median = count
		}
		passed += it.histogram[count]
	}
	mean, squares := float64(it.total)/float64(it.distinct), 0.0
	for _, count := range counts {
		deviation := float64(count) - mean
		for range it.histogram[count] {
			squares += float64(deviation * deviation) // the conversion forbids a fused multiply-add
		}
	}
	dst = fmt.Appendf(dst, "%d\t%d\t%d\t%d\t", it.distinct, counts[0], median, counts[len(counts)-1])
	dst = append(java.AppendFloat(dst, mean, 64), '\t')
	return java.AppendFloat(dst, math.Sqrt(squares/float64(it.distinct)), 64)
}
