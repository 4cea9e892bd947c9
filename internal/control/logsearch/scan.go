package logsearch

import (
	"bytes"

	"example.com/jobtracker/api"
)

// firstWindowBytes holds the last few hundred lines of most logs.
const firstWindowBytes = 64 << 10

// scan is one call of Scan.
type scan struct {
	Query
	*Cursor
	log  Log
	page Page
	// chunk is the last that was read.
	chunk    *api.ReadLogResponse
	caughtUp bool
	delay    *api.LogGap
}

// step does a bounded amount of work, with at most one read.
func (s *scan) step() error {
	if s.Phase == starting {
		return s.start()
	}
	if s.Phase != giving && s.At >= s.To && !s.inUndecidedLine() {
		s.endWindow()
		return nil
	}
	data, gap, err := s.next()
	switch {
	case err != nil:
		return err
	case len(data) > 0:
		s.consume(data)
	case s.awaits(gap):
		s.delay = gap
	case gap == nil && s.Follow && s.Phase == giving && !s.chunk.End:
		s.caughtUp = true
	case s.inUndecidedLine():
		if gap == nil && s.Phase == giving {
			s.End, s.Unbounded = s.At, false // What the task writes next is no line of its own.
		}
		s.decide(s.Pattern == nil || s.Pattern.advance(&s.Match, nil, true), true)
	case gap != nil:
		s.cross(gap)
	case s.Phase == giving:
		s.Phase = finished
	default:
		s.endWindow()
	}
	return nil
}

func (s *scan) inUndecidedLine() bool { return s.Verdict == undecided && s.At > s.LineStart }

func (s *scan) awaits(gap *api.LogGap) bool { return gap != nil && s.Patient && !gap.Lost }

func (s *scan) start() error {
	if s.Lines == 0 && s.TailBytes == 0 {
		s.Unbounded = true
		s.giveFrom(0)
		return nil
	}
	end, gap, err := s.log.End()
	if err != nil {
		return err
	} else if s.awaits(gap) {
		s.delay = gap
		return nil
	}
	// Reading on past an end that is in doubt comes to its gap.
	s.End, s.Unbounded = end, s.Follow || gap != nil
	if s.TailBytes > 0 {
		s.First = max(end-s.TailBytes, 0)
	}
	if s.Lines == 0 {
		s.giveFrom(s.First)
		return nil
	}
	s.Wanted = s.Lines
	s.countBefore(end, firstWindowBytes)
	return nil
}

func (s *scan) beginLine(offset int64, verdict verdict) {
	s.At, s.LineStart, s.Verdict, s.Match = offset, offset, verdict, Match{}
}

func (s *scan) giveFrom(offset int64) {
	s.Phase = giving
	s.beginLine(offset, undecided)
}

func (s *scan) countBefore(to, size int64) {
	s.From, s.To, s.Counted = max(to-size, s.First), to, 0
	s.enterWindow(counting)
}

func (s *scan) enterWindow(phase phase) {
	s.Phase = phase
	if s.From == s.First {
		s.beginLine(s.From, undecided)
	} else {
		s.beginLine(s.From-1, pass) // A line begins at From only if this byte ends one.
	}
}

func (s *scan) endWindow() {
	switch {
	case s.Phase == skipping:
		*s.Cursor = Cursor{} // Lines that were counted have since gone missing.
	case s.Counted >= s.Wanted:
		s.enterWindow(skipping)
	case s.From <= s.First:
		s.giveFrom(s.First)
	default:
		s.Wanted -= s.Counted
		s.countBefore(s.From, max(2*(s.To-s.From), firstWindowBytes))
	}
}

// next returns the bytes at the cursor, or the gap there, or neither at the end.
func (s *scan) next() ([]byte, *api.LogGap, error) {
	bounded := s.Phase != giving || !s.Unbounded
	if bounded && s.At >= s.End {
		return nil, nil, nil
	}
	chunkEnd := s.chunk.Offset + int64(len(s.chunk.Data))
	if s.At < s.chunk.Offset || s.At >= chunkEnd && !s.chunk.End {
		chunk, err := s.log.Read(s.At)
		if err != nil {
			return nil, nil, err
		}
		if gap := chunk.GapFrom(s.At); gap != nil {
			return nil, gap, nil
		}
		s.chunk = chunk
	}
	data := s.chunk.Data[min(max(s.At-s.chunk.Offset, 0), int64(len(s.chunk.Data))):]
	if bounded {
		data = data[:min(int64(len(data)), s.End-s.At)]
	}
	return data, nil, nil
}

// consume takes the start of some bytes, up to the end of a line.
func (s *scan) consume(data []byte) {
	if s.Pattern == nil && s.Phase == giving {
		s.beginLine(s.At+int64(s.page.Add(s.At, data)), undecided)
		return
	}
	if s.Pattern != nil && s.Verdict == undecided {
		data = data[:min(len(data), s.Pattern.stride())]
	}
	text, rest, ended := bytes.Cut(data, []byte("\n"))
	data = data[:len(data)-len(rest)]

	if s.Verdict == undecided {
		matched := s.match(text, ended)
		s.At += int64(len(data))
		s.decide(matched, ended)
		return
	}
	size := len(data)
	if s.Verdict == take {
		size = s.page.Add(s.At, data)
	}
	s.At += int64(size)
	if ended && size == len(data) {
		s.beginLine(s.At, undecided)
	}
}

func (s *scan) match(text []byte, ended bool) bool {
	switch {
	case s.Pattern == nil:
		return true
	case ended && s.At == s.LineStart:
		return s.Pattern.matches(text)
	}
	return s.Pattern.advance(&s.Match, text, ended)
}

// decide takes what is known of the line so far. One that is to be given is read again from its start.
func (s *scan) decide(matched, ended bool) {
	if matched {
		switch {
		case s.Phase == giving:
			s.beginLine(s.LineStart, take)
			return
		case s.Phase == counting:
			s.Counted++
		case s.Counted > s.Wanted:
			s.Counted--
		default:
			s.giveFrom(s.LineStart)
			return
		}
	}
	if ended {
		s.beginLine(s.At, undecided)
	} else if matched {
		s.beginLine(s.At, pass)
	}
}

func (s *scan) cross(gap *api.LogGap) {
	switch {
	case s.Phase == giving && gap.SizeBytes == nil:
		s.page.AddGap(gap)
		s.Phase = finished
	case s.Phase == giving:
		s.page.AddGap(gap)
		s.beginLine(s.At+gap.GetSizeBytes(), undecided)
	case gap.SizeBytes == nil:
		s.endWindow()
	default:
		s.beginLine(s.At+gap.GetSizeBytes(), pass)
	}
}
