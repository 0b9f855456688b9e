package engine

// lcsCommand finds the longest common subsequence of two strings.
func lcsCommand(s *Session, args [][]byte) error {
	a, errA := s.stringIn(s.find(args[1]))
	b, errB := s.stringIn(s.find(args[2]))
	if errA != nil || errB != nil {
		return failure("ERR The specified keys must contain string values")
	}
	var wantLength, wantIndexes, withLengths bool
	var shortest int
	p := parser{rest: args[3:]}
	for p.more() {
		switch string(p.word()) {
		case "len":
			wantLength = true
		case "idx":
			wantIndexes = true
		case "withmatchlen":
			withLengths = true
		case "minmatchlen":
			shortest = p.int()
		default:
			p.fail(errSyntax)
		}
	}
	p.require(!wantLength || !wantIndexes, "ERR If you want both the length and indexes, please just use IDX.")
	p.require(4*int64(len(a)+1)*int64(len(b)+1) <= s.engine.config.maxString,
		"ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len")
	if p.err != nil {
		return p.err
	}

	runs, length := commonRuns(a, b)
	switch {
	case wantLength:
		s.int(length)
	case wantIndexes:
		s.mapOf(2)
		s.text("matches")
		at, count := s.beginLength(), 0
		for _, run := range runs {
			if run.length >= shortest {
				s.replyCommonRun(run, withLengths)
				count++
			}
		}
		s.endArray(at, count)
		s.intField("len", int64(length))
	default:
		common := make([]byte, length)
		for _, run := range runs {
			length -= run.length
			copy(common[length:], a[run.inA:run.inA+run.length])
		}
		s.bulk(common)
	}
	return nil
}

// commonRun is a stretch of the subsequence that is contiguous in both strings.
type commonRun struct{ inA, inB, length int }

func (s *Session) replyCommonRun(run commonRun, withLength bool) {
	s.array(2 + countTrue(withLength))
	for _, start := range []int{run.inA, run.inB} {
		s.array(2)
		s.int(start)
		s.int(start + run.length - 1)
	}
	if withLength {
		s.int(run.length)
	}
}

// commonRuns returns the subsequence's runs from last to first, and its length.
func commonRuns(a, b []byte) (runs []commonRun, length int) {
	width := len(b) + 1
	lengths := make([]uint32, (len(a)+1)*width) // for each pair of prefixes
	for i := range a {
		above, row := lengths[i*width:][:width], lengths[(i+1)*width:][:width]
		for j := range b {
			if a[i] == b[j] {
				row[j+1] = above[j] + 1
			} else {
				row[j+1] = max(above[j+1], row[j])
			}
		}
	}
	for i, j := len(a), len(b); i > 0 && j > 0; {
		switch {
		case a[i-1] == b[j-1]:
			if last := len(runs) - 1; last < 0 || runs[last].inA != i || runs[last].inB != j {
				runs = append(runs, commonRun{})
			}
			i, j = i-1, j-1
			run := &runs[len(runs)-1]
			*run = commonRun{i, j, run.length + 1}
		case lengths[(i-1)*width+j] > lengths[i*width+j-1]:
			i--
		default:
			j--
		}
	}
	return runs, int(lengths[len(lengths)-1])
}
