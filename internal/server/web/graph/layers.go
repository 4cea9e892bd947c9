package graph

import (
	"cmp"
	"math"
	"slices"
)

// sweeps is how often the levels are sorted, or moved, by their neighbours. More seldom helps.
const sweeps = 6

// layers is a graph whose every link joins neighbouring levels. A longer edge has a lane in each level that it passes.
type layers struct{ levels [][]*place }

// place is a node or a lane.
type place struct {
	// node is -1 for a lane.
	node    int
	in, out []*link
	// rank is its index in its level, and centre its position across the drawing.
	rank   int
	centre float64
}

type link struct {
	from, to *place
	kind     string
}

func (p *place) isLane() bool { return p.node < 0 }

func (p *place) middle() int { return margin + int(math.Round(p.centre)) }

// bundle names the long edges of one kind that leave a node, or that reach it. They share their lanes.
type bundle struct {
	node    int
	leaving bool
	kind    string
}

func newLayers(levels []int, edges []Edge) *layers {
	g := &layers{levels: make([][]*place, slices.Max(levels)+1)}
	nodes := make([]*place, len(levels))
	for node, level := range levels {
		nodes[node] = g.add(node, level)
	}
	sizes := map[bundle]int{}
	for _, e := range edges {
		if levels[e.To]-levels[e.From] > 1 {
			sizes[bundle{e.From, true, e.Kind}]++
			sizes[bundle{e.To, false, e.Kind}]++
		}
	}
	type laneKey struct {
		bundle
		level int
	}
	lanes := map[laneKey]*place{}
	for _, e := range edges {
		shared := bundle{e.To, false, e.Kind}
		if leaving := (bundle{e.From, true, e.Kind}); sizes[leaving] > sizes[shared] {
			shared = leaving
		}
		last := nodes[e.From]
		for level := levels[e.From] + 1; level < levels[e.To]; level++ {
			key := laneKey{shared, level}
			if lanes[key] == nil {
				lanes[key] = g.add(-1, level)
			}
			join(last, lanes[key], e.Kind)
			last = lanes[key]
		}
		join(last, nodes[e.To], e.Kind)
	}
	return g
}

func (g *layers) add(node, level int) *place {
	p := &place{node: node, rank: len(g.levels[level])}
	g.levels[level] = append(g.levels[level], p)
	return p
}

func join(from, to *place, kind string) {
	if !slices.ContainsFunc(from.out, func(l *link) bool { return l.to == to }) {
		l := &link{from, to, kind}
		from.out, to.in = append(from.out, l), append(to.in, l)
	}
}

// sweep visits each level, with the mean of a measure over each place's neighbours in the level visited before.
// A place that has none there gets its own measure.
func (g *layers) sweep(forward bool, measure func(*place) float64, visit func(level []*place, means map[*place]float64)) {
	order := slices.Backward(g.levels)
	if forward {
		order = slices.All(g.levels)
	}
	for _, level := range order {
		means := make(map[*place]float64, len(level))
		for _, p := range level {
			means[p] = p.meanOfNeighbours(forward, measure)
		}
		visit(level, means)
	}
}

func (p *place) meanOfNeighbours(earlier bool, measure func(*place) float64) float64 {
	var sum float64
	switch {
	case earlier && len(p.in) > 0:
		for _, l := range p.in {
			sum += measure(l.from)
		}
		return sum / float64(len(p.in))
	case !earlier && len(p.out) > 0:
		for _, l := range p.out {
			sum += measure(l.to)
		}
		return sum / float64(len(p.out))
	}
	return measure(p)
}

// untangle orders each level by the barycentre heuristic. It keeps the given order unless another has fewer crossings.
func (g *layers) untangle() {
	best, fewest := g.order(), g.crossings()
	for i := 0; i < sweeps && fewest > 0; i++ {
		g.sweep(i%2 == 0, func(p *place) float64 { return float64(p.rank) }, func(level []*place, means map[*place]float64) {
			slices.SortStableFunc(level, func(a, b *place) int { return cmp.Compare(means[a], means[b]) })
			setRanks(level)
		})
		if crossings := g.crossings(); crossings < fewest {
			best, fewest = g.order(), crossings
		}
	}
	g.levels = best
	for _, level := range g.levels {
		setRanks(level)
	}
}

func setRanks(level []*place) {
	for rank, p := range level {
		p.rank = rank
	}
}

func (g *layers) order() (levels [][]*place) {
	for _, level := range g.levels {
		levels = append(levels, slices.Clone(level))
	}
	return levels
}

func (g *layers) crossings() (count int) {
	for _, level := range g.levels {
		var earlier []*link
		for _, p := range level {
			for _, l := range p.out {
				for _, other := range earlier {
					if other.to.rank > l.to.rank {
						count++
					}
				}
			}
			earlier = append(earlier, p.out...)
		}
	}
	return count
}

// spread puts each place near its neighbours, and returns the breadth of the whole, which is that of its fullest level.
func (g *layers) spread(boxBreadth float64) (breadth float64) {
	// packed is where a place's centre is if its level is pushed together at the start.
	packed, ends := map[*place]float64{}, map[*place]float64{}
	for _, level := range g.levels {
		var end float64
		for _, p := range level {
			own := boxBreadth
			if p.isLane() {
				own = 0
			}
			packed[p] = end + own/2
			end += own + siblingGap
		}
		ends[level[0]] = end - siblingGap
		breadth = max(breadth, end-siblingGap)
	}
	for _, level := range g.levels {
		for _, p := range level {
			p.centre = packed[p] + (breadth-ends[level[0]])/2
		}
	}
	for i := range sweeps {
		g.sweep(i%2 == 1, func(p *place) float64 { return p.centre }, func(level []*place, means map[*place]float64) {
			shifts := make([]float64, len(level))
			for rank, p := range level {
				shifts[rank] = means[p] - packed[p]
			}
			for rank, shift := range nearestAscending(shifts) {
				level[rank].centre = packed[level[rank]] + min(max(shift, 0), breadth-ends[level[0]])
			}
		})
	}
	return breadth
}

// nearestAscending returns the values that never fall and are nearest to those given. Neighbours that are out of order get their mean.
func nearestAscending(values []float64) (ascending []float64) {
	type pool struct {
		mean  float64
		count int
	}
	var pools []pool
	for _, value := range values {
		next := pool{value, 1}
		for len(pools) > 0 && pools[len(pools)-1].mean > next.mean {
			last := pools[len(pools)-1]
			count := last.count + next.count
			next = pool{(last.mean*float64(last.count) + next.mean*float64(next.count)) / float64(count), count}
			pools = pools[:len(pools)-1]
		}
		pools = append(pools, next)
	}
	for _, p := range pools {
		ascending = append(ascending, slices.Repeat([]float64{p.mean}, p.count)...)
	}
	return ascending
}
