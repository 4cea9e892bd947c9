package fsm

import (
	"iter"

	"github.com/tidwall/btree"
)

// table is an ordered map whose copy costs nothing until one side is written.
type table[K comparable, V any] struct {
	tree tree[row[K, V]]
	copy func(tree[row[K, V]]) tree[row[K, V]]
	// near remembers the paths of the last put and delete, since the next is mostly beside them.
	// All copies share it, and only one goroutine writes to any of them.
	near *struct{ put, delete btree.PathHint }
	// latest is set only while no reader can see the table.
	latest *lookup[K, V]
}

// lookup is the key that was last used, and its value. A change to a job asks for the same records again and again.
type lookup[K, V any] struct {
	row[K, V]
	known bool
}

// tree is the part of a B-tree that tables use. With the B-tree's own type in View, every package that
// imports this one would compile all of its methods again for each table, which takes many seconds.
type tree[T any] interface {
	Len() int
	SetHint(T, *btree.PathHint) (T, bool)
	Get(T) (T, bool)
	DeleteHint(T, *btree.PathHint) (T, bool)
	Min() (T, bool)
	Scan(func(T) bool)
	Ascend(T, func(T) bool)
	Descend(T, func(T) bool)
}

type row[K, V any] struct {
	value V // first, so that an empty value takes no room
	key   K
}

// set is a table of keys alone.
type set[K comparable] = table[K, struct{}]

func newTable[K comparable, V any](compare func(a, b K) int) table[K, V] {
	less := func(a, b row[K, V]) bool { return compare(a.key, b.key) < 0 }
	// Small nodes, since each entry copies the nodes that it writes.
	return table[K, V]{
		tree: btree.NewBTreeGOptions(less, btree.Options{Degree: 16, NoLocks: true}),
		copy: func(t tree[row[K, V]]) tree[row[K, V]] { return t.(*btree.BTreeG[row[K, V]]).Copy() },
		near: &struct{ put, delete btree.PathHint }{},
	}
}

func newSet[K comparable](compare func(a, b K) int) set[K] { return newTable[K, struct{}](compare) }

// detach makes t independent of the table that it was assigned from.
func (t *table[K, V]) detach() { t.tree = t.copy(t.tree) }

func (t table[K, V]) len() int { return t.tree.Len() }

func (t table[K, V]) put(key K, value V) {
	t.tree.SetHint(row[K, V]{value, key}, &t.near.put)
	t.note(key, value)
}

func (t table[K, V]) delete(key K) {
	t.tree.DeleteHint(row[K, V]{key: key}, &t.near.delete)
	t.note(key, *new(V))
}

func (t table[K, V]) note(key K, value V) {
	if t.latest != nil {
		*t.latest = lookup[K, V]{row[K, V]{value, key}, true}
	}
}

// get returns the zero value for a missing key.
func (t table[K, V]) get(key K) V {
	if l := t.latest; l != nil && l.known && l.key == key {
		return l.value
	}
	r, _ := t.tree.Get(row[K, V]{key: key})
	t.note(key, r.value)
	return r.value
}

// mark adds a key if sign is positive, and removes it otherwise.
func (t table[K, V]) mark(key K, sign int64) {
	if sign > 0 {
		t.put(key, *new(V))
	} else {
		t.delete(key)
	}
}

func (t table[K, V]) first() (K, bool) {
	r, ok := t.tree.Min()
	return r.key, ok
}

// seek returns the first key that is not below the given one.
func (t table[K, V]) seek(key K) (found K, ok bool) {
	t.tree.Ascend(row[K, V]{key: key}, func(r row[K, V]) bool {
		found, ok = r.key, true
		return false
	})
	return found, ok
}

// seekDown returns the last key that is not above the given one.
func (t table[K, V]) seekDown(key K) (found K, ok bool) {
	t.tree.Descend(row[K, V]{key: key}, func(r row[K, V]) bool {
		found, ok = r.key, true
		return false
	})
	return found, ok
}

// A table must not be written while one of these sequences runs over it.

func (t table[K, V]) all() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		t.tree.Scan(func(r row[K, V]) bool { return yield(r.key, r.value) })
	}
}

func (t table[K, V]) values() iter.Seq[V] {
	return func(yield func(V) bool) {
		t.tree.Scan(func(r row[K, V]) bool { return yield(r.value) })
	}
}

func (t table[K, V]) from(key K) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		t.tree.Ascend(row[K, V]{key: key}, func(r row[K, V]) bool { return yield(r.key, r.value) })
	}
}

func (t table[K, V]) downFrom(key K) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		t.tree.Descend(row[K, V]{key: key}, func(r row[K, V]) bool { return yield(r.key, r.value) })
	}
}

// span yields the values from a key on, for as long as their keys are within.
func (t table[K, V]) span(key K, within func(K) bool) iter.Seq[V] {
	return func(yield func(V) bool) {
		t.tree.Ascend(row[K, V]{key: key}, func(r row[K, V]) bool { return within(r.key) && yield(r.value) })
	}
}

// keys is span for the keys.
func (t table[K, V]) keys(key K, within func(K) bool) iter.Seq[K] {
	return func(yield func(K) bool) {
		t.tree.Ascend(row[K, V]{key: key}, func(r row[K, V]) bool { return within(r.key) && yield(r.key) })
	}
}

func always[K any](K) bool { return true }
