// Package aggregate is the reducer and the combiner of "-reducer aggregate". A key is Function:name.
//
// The two functions that count distinct items expect each key's records in the order of Item, so that no
// function's memory grows with its input.
package aggregate

import (
	"bytes"
	"errors"
	"fmt"

	"example.com/jobtracker/internal/hadoop/mapreduce/record"
)

// ErrRecord is wrapped by the errors that quote a record.
var ErrRecord = errors.New("aggregate cannot take a record")

// Reduce emits each key's name and result.
func Reduce(sorted record.Source, out record.Emit) error { return run(sorted, out, false) }

// Combine emits, under the same keys, fewer records that reduce to the same results.
func Combine(sorted record.Source, out record.Emit) error { return run(sorted, out, true) }

const (
	uniqValueCount = "UniqValueCount"
	valueHistogram = "ValueHistogram"
)

func isFunction(name []byte, function string) bool {
	return len(name) == len(function) && bytes.EqualFold(name, []byte(function))
}

// Item returns what a record of UniqValueCount or ValueHistogram counts, and nil for other functions.
func Item(key, value []byte) []byte {
	switch name, _, _ := bytes.Cut(key, []byte(":")); {
	case isFunction(name, uniqValueCount):
		return value
	case isFunction(name, valueHistogram):
		item, _ := cutCount(value)
		return item
	}
	return nil
}

// function folds the values of one key.
type function interface {
	reset()
	add(value []byte, count int) error
	appendResult(dst []byte) []byte
}

type aggregation struct {
	out       record.Emit
	combining bool
	functions map[string]function // by their spelling in keys

	key      []byte
	function function
	result   []byte
}

func run(sorted record.Source, out record.Emit, combining bool) error {
	a := aggregation{out: out, combining: combining, functions: map[string]function{}}
	if err := sorted(a.add); err != nil {
		return err
	}
	return a.finishKey()
}

func (a *aggregation) add(key, value []byte, count int) error {
	if a.function == nil || !bytes.Equal(key, a.key) {
		if err := a.finishKey(); err != nil {
			return err
		}
		if err := a.startKey(key); err != nil {
			return err
		}
	}
	if a.passesOn() {
		return a.out(key, value, count)
	}
	if err := a.function.add(value, count); err != nil {
		return fmt.Errorf("%w: key %.200q: %w", ErrRecord, key, err)
	}
	return nil
}

// passesOn reports whether the key's records are to be left as they are. Their repeats are counted already.
func (a *aggregation) passesOn() bool {
	_, countsItems := a.function.(*items)
	return a.combining && countsItems
}

func (a *aggregation) startKey(key []byte) error {
	name, _, found := bytes.Cut(key, []byte(":"))
	a.function = a.functions[string(name)]
	if a.function == nil {
		a.function = newFunction(name)
		a.functions[string(name)] = a.function
	}
	if !found || a.function == nil {
		return fmt.Errorf("%w: key %.200q is not Function:name; the functions are LongValueSum, LongValueMin, "+
			"LongValueMax, DoubleValueSum, StringValueMin, StringValueMax, UniqValueCount and ValueHistogram", ErrRecord, key)
	}
	a.key = append(a.key[:0], key...)
	a.function.reset()
	return nil
}

func (a *aggregation) finishKey() error {
	if a.function == nil || a.passesOn() {
		return nil
	}
	key := a.key
	if !a.combining {
		_, key, _ = bytes.Cut(key, []byte(":"))
	}
	a.result = a.function.appendResult(a.result[:0])
	return a.out(key, a.result, 1)
}
