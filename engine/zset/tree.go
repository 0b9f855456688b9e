package zset

import (
	"bytes"
	"slices"
	"unsafe"

	"github.com/ringside-proxy/ringside/engine/packed"
)

const (
	maxLeafElements = 64
	maxLeafBytes    = 8192 // unless the leaf has one element
	maxBranches     = 32

	nodeOverhead = int(unsafe.Sizeof(node{}))
	branchSize   = int(unsafe.Sizeof(branch{}))
)

// A side says where a cut lies among the elements that have its score.
type side uint8

const (
	beforeMember side = iota
	afterMember
	beforeScore
	afterScore
)

// A cut is a place between two elements in the order of score, then member.
type cut struct {
	score  float64
	member []byte
	side   side
}

// followsTie reports whether the cut lies after a member that has the cut's score.
func (c *cut) followsTie(member []byte) bool {
	switch c.side {
	case beforeMember:
		return bytes.Compare(member, c.member) < 0
	case afterMember:
		return bytes.Compare(member, c.member) <= 0
	default:
		return c.side == afterScore
	}
}

// A node of the B+ tree is a leaf if it has no branches. No node but the root is empty.
type node struct {
	leaf
	branches []branch
	owner    packed.Owner
}

// A branch leads to count elements. Its score and member separate them from the
// previous branch's: those are less, these are equal or greater. The separator of
// a node's first branch is not consulted.
type branch struct {
	score  float64
	count  int
	child  *node
	member []byte // never modified, so copies of the tree share it
}

// route returns the branch in which the cut lies.
func (n *node) route(at *cut) int {
	low, high := 1, len(n.branches)
	for low < high {
		middle := int(uint(low+high) / 2)
		if b := &n.branches[middle]; b.score < at.score || b.score == at.score && at.followsTie(b.member) {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low - 1
}

// routeRank returns the branch that holds rank, and the rank within it.
func (n *node) routeRank(rank int) (index, within int) {
	for ; rank >= n.branches[index].count; index++ {
		rank -= n.branches[index].count
	}
	return index, rank
}

// ownChild returns a child for a change. n must be the tree's own already.
func (n *node) ownChild(index int) *node {
	b := &n.branches[index]
	if b.child.owner != n.owner {
		b.child = new(b.child.copyFor(n.owner))
	}
	return b.child
}

// copyFor returns a copy of the same size that shares the node's children.
func (n *node) copyFor(owner packed.Owner) node {
	result := node{leaf: leaf{append(make([]byte, 0, cap(n.buffer)), n.buffer...), n.count}, owner: owner}
	if n.branches != nil {
		result.branches = append(make([]branch, 0, cap(n.branches)), n.branches...)
	}
	return result
}

func (n *node) total() int {
	total := n.count
	for i := range n.branches {
		total += n.branches[i].count
	}
	return total
}

// size returns the memory of the node itself, without separators' members.
func (n *node) size() int { return nodeOverhead + cap(n.buffer) + cap(n.branches)*branchSize }

func (n *node) overfull() bool {
	return len(n.branches) > maxBranches || n.count > maxLeafElements || n.count > 1 && len(n.buffer) > maxLeafBytes
}

// A tree keeps elements in order and counts them, so that finding an element's
// rank and the element of a rank both take logarithmic time.
type tree struct {
	root  node // is never shared
	bytes int  // of all nodes and separators, less the root's own struct
}

// seek returns the leaf in which the cut lies, the number of that leaf's elements
// before the cut, and the number in earlier leaves.
func (t *tree) seek(at *cut, toChange bool) (l *leaf, index, earlier int) {
	n := &t.root
	for n.branches != nil {
		taken := n.route(at)
		for i := range n.branches[:taken] {
			earlier += n.branches[i].count
		}
		if toChange {
			n.ownChild(taken)
		}
		n = n.branches[taken].child
	}
	return &n.leaf, n.search(at), earlier
}

// rank returns how many elements lie before the cut.
func (t *tree) rank(at cut) int {
	_, index, earlier := t.seek(&at, false)
	return earlier + index
}

// leafAt returns the leaf that holds rank, and the index within it.
func (t *tree) leafAt(rank int) (*leaf, int) {
	n := &t.root
	for n.branches != nil {
		var index int
		index, rank = n.routeRank(rank)
		n = n.branches[index].child
	}
	return &n.leaf, rank
}

func (t *tree) insertInLeaf(l *leaf, at *cut) {
	t.bytes -= cap(l.buffer)
	l.insert(l.search(at), at.member, at.score)
	t.bytes += cap(l.buffer)
}

// insert adds an element that is not present.
func (t *tree) insert(member []byte, score float64) {
	t.insertBelow(&t.root, &cut{score: score, member: member, side: afterMember})
	for t.root.overfull() {
		child := t.root
		t.root = node{branches: []branch{{child: &child, count: child.total()}}, owner: child.owner}
		t.bytes += t.root.size()
		t.split(&t.root, 0)
	}
}

func (t *tree) insertBelow(n *node, at *cut) {
	if n.branches == nil {
		t.insertInLeaf(&n.leaf, at)
		return
	}
	index := n.route(at)
	b := &n.branches[index]
	b.count++
	t.insertBelow(n.ownChild(index), at)
	if b.child.overfull() {
		t.split(n, index)
	}
}

// split halves a child of parent.
func (t *tree) split(parent *node, index int) {
	left, right := parent.branches[index].child, &node{owner: parent.owner}
	t.bytes -= parent.size() + left.size()
	var added branch
	if left.branches == nil {
		half := left.count / 2
		added.score = left.score(half)
		if left.score(half-1) == added.score {
			added.member = separator(left.member(half-1), left.member(half))
			t.bytes += len(added.member)
		}
		left.leaf, right.leaf = left.slice(0, half), left.slice(half, left.count)
	} else {
		half := len(left.branches) / 2
		left.branches, right.branches = slices.Clone(left.branches[:half]), slices.Clone(left.branches[half:])
		added.score = right.branches[0].score
		added.member, right.branches[0].member = right.branches[0].member, nil
	}
	added.child, added.count = right, right.total()
	parent.branches[index].count -= added.count
	parent.branches = slices.Insert(parent.branches, index+1, added)
	t.bytes += parent.size() + left.size() + right.size()

	// One very long member can leave a half that is still too large.
	if right.overfull() {
		t.split(parent, index+1)
	}
	if left.overfull() {
		t.split(parent, index)
	}
}

// separator returns the shortest prefix of high that sorts after low.
func separator(low, high []byte) []byte {
	common := 0
	for common < len(low) && low[common] == high[common] {
		common++
	}
	return slices.Clone(high[:common+1])
}

// remove deletes count elements from rank on.
func (t *tree) remove(rank, count int) {
	for count > 0 {
		count -= t.removeBelow(&t.root, rank, count)
		for len(t.root.branches) == 1 {
			t.bytes -= t.root.size()
			t.root = *t.root.ownChild(0)
		}
	}
}

// removeBelow deletes up to count elements from the one leaf that holds rank, and
// returns how many.
func (t *tree) removeBelow(n *node, rank, count int) int {
	if n.branches == nil {
		count = min(count, n.count-rank)
		t.bytes -= cap(n.buffer)
		n.remove(rank, rank+count)
		t.bytes += cap(n.buffer)
		return count
	}
	index, within := n.routeRank(rank)
	b := &n.branches[index]
	count = t.removeBelow(n.ownChild(index), within, count)
	b.count -= count
	switch {
	case b.count == 0:
		t.dropBranch(n, index)
	case b.child.count > maxLeafElements/4 || len(b.child.branches) > maxBranches/4:
	case index > 0 && t.merge(n, index-1):
	case index+1 < len(n.branches):
		t.merge(n, index)
	}
	return count
}

func (t *tree) dropBranch(parent *node, index int) {
	t.bytes -= parent.branches[index].child.size() + len(parent.branches[index].member)
	parent.branches = slices.Delete(parent.branches, index, index+1)
	if index == 0 && len(parent.branches) > 0 {
		t.bytes -= len(parent.branches[0].member)
		parent.branches[0].member = nil
	}
}

// merge joins a child of parent with the next if that leaves room to grow.
func (t *tree) merge(parent *node, index int) bool {
	next := &parent.branches[index+1]
	left, right := parent.branches[index].child, next.child
	if left.count+right.count > maxLeafElements*3/4 || len(left.buffer)+len(right.buffer) > maxLeafBytes*3/4 ||
		len(left.branches)+len(right.branches) > maxBranches*3/4 {
		return false
	}
	left, right = parent.ownChild(index), parent.ownChild(index+1)
	t.bytes -= left.size()
	if left.branches == nil {
		left.leaf = left.join(&right.leaf)
	} else {
		right.branches[0].score = next.score
		right.branches[0].member, next.member = next.member, nil
		left.branches = append(left.branches, right.branches...)
	}
	t.bytes += left.size()
	parent.branches[index].count += next.count
	t.dropBranch(parent, index+1)
	return true
}
