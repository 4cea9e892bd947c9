package graph

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
)

var box = Size{150, 48}

func randomGraph(r *rand.Rand, nodes, mostEdges int) (levels []int, edges []Edge) {
	levels = make([]int, nodes)
	for to := range nodes {
		for _, from := range r.Perm(to)[:min(to, r.IntN(mostEdges+1))] {
			edges = append(edges, Edge{from, to, []string{"success", "success", "failure", "any"}[r.IntN(4)]})
			levels[to] = max(levels[to], levels[from]+1)
		}
	}
	return levels, edges
}

// edgesSeen follows the lines from each node, as a reader would.
func edgesSeen(g *layers) map[Edge]bool {
	seen := map[Edge]bool{}
	var follow func(from int, l *link, kind string)
	follow = func(from int, l *link, kind string) {
		if l.kind != kind {
			kind = "mixed"
		}
		if !l.to.isLane() {
			seen[Edge{from, l.to.node, kind}] = true
			return
		}
		for _, next := range l.to.out {
			follow(from, next, kind)
		}
	}
	for _, p := range slices.Concat(g.levels...) {
		for _, l := range p.out {
			if !p.isLane() {
				follow(p.node, l, l.kind)
			}
		}
	}
	return seen
}

func TestADrawingShowsItsEdgesAndNoOthers(t *testing.T) {
	for seed := range uint64(100) {
		r := rand.New(rand.NewPCG(seed, 0))
		levels, edges := randomGraph(r, 1+r.IntN(40), 3)
		want := map[Edge]bool{}
		for _, e := range edges {
			want[e] = true
		}
		if got := edgesSeen(newLayers(levels, edges)); !reflect.DeepEqual(got, want) {
			t.Fatalf("seed %d: the lines show %v, and the edges are %v", seed, got, want)
		}
		width := []int{280, 1110}[seed%2]
		d := Draw(levels, edges, box, width)
		if len(d.Boxes) != len(levels) || !reflect.DeepEqual(d, Draw(levels, edges, box, width)) {
			t.Fatalf("seed %d: %d nodes have %d boxes, or another drawing differs", seed, len(levels), len(d.Boxes))
		}
		for i, a := range d.Boxes {
			if a.Size != box || a.X < 0 || a.Y < 0 || a.X+a.Width > d.Width || a.Y+a.Height > d.Height {
				t.Fatalf("seed %d: %v is outside %v", seed, a, d.Size)
			}
			for _, b := range d.Boxes[:i] {
				if a.X < b.X+b.Width && b.X < a.X+a.Width && a.Y < b.Y+b.Height && b.Y < a.Y+a.Height {
					t.Fatalf("seed %d: %v overlaps %v", seed, a, b)
				}
			}
		}
	}
}

func TestChainsThatAreGivenCrosswiseAreUntangled(t *testing.T) {
	g := newLayers([]int{0, 0, 0, 1, 1, 1, 2, 2, 2}, []Edge{{0, 5, ""}, {1, 4, ""}, {2, 3, ""}, {3, 7, ""}, {4, 8, ""}, {5, 6, ""}})
	before := g.crossings()
	g.untangle()
	if after := g.crossings(); before != 5 || after != 0 {
		t.Errorf("%d crossings became %d", before, after)
	}
}

func TestAChainTurnsDownwardWhereItIsTooLong(t *testing.T) {
	levels, edges := []int{0, 1, 2}, []Edge{{0, 1, ""}, {1, 2, ""}}
	if d := Draw(levels, edges, box, 1110); d.Height != box.Height+2*margin || d.Width > 1110 {
		t.Errorf("with room, the drawing is %v", d.Size)
	}
	if d := Draw(levels, edges, box, 280); d.Width != box.Width+2*margin {
		t.Errorf("without room, the drawing is %v", d.Size)
	}
}

func TestACleanUpAfterEveryStepTakesOneLane(t *testing.T) {
	levels, edges := []int{0}, []Edge(nil)
	for node := 1; node < 20; node++ {
		levels, edges = append(levels, node), append(edges, Edge{node - 1, node, "success"}, Edge{node - 1, 20, "any"})
	}
	for level, places := range newLayers(append(levels, 20), edges).levels {
		if len(places) > 2 {
			t.Errorf("level %d has %d places", level, len(places))
		}
	}
}

// BenchmarkDraw takes about the most that a page draws.
func BenchmarkDraw(b *testing.B) {
	levels, edges := randomGraph(rand.New(rand.NewPCG(1, 0)), 60, 7)
	for b.Loop() {
		Draw(levels, edges, box, 1110)
	}
}
