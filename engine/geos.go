package engine

import (
	"cmp"
	"strconv"

	"github.com/ringside-proxy/ringside/engine/geo"
	"github.com/ringside-proxy/ringside/engine/zset"
	"github.com/ringside-proxy/ringside/internal/resp"
)

var geoCommands = map[string]handlerFunc{
	"geoadd":               geoaddCommand,
	"geodist":              geodistCommand,
	"geopos":               placesCommand((*Session).replyPoint, (*Session).nullArray),
	"geohash":              placesCommand(func(s *Session, p geo.Point) { hash := p.Geohash(); s.bulk(hash[:]) }, (*Session).null),
	"georadius":            geoForm{mayStore: true}.run,
	"georadius_ro":         geoForm{}.run,
	"georadiusbymember":    geoForm{byMember: true, mayStore: true}.run,
	"georadiusbymember_ro": geoForm{byMember: true}.run,
	"geosearch":            geoForm{keywords: true}.run,
	"geosearchstore":       geoForm{keywords: true, mayStore: true}.run,
}

func (p *parser) point() geo.Point {
	point := geo.Point{Longitude: p.float(), Latitude: p.float()}
	if p.err == nil && !point.Valid() {
		p.fail(failuref("ERR invalid longitude,latitude pair %f,%f", point.Longitude, point.Latitude))
	}
	return point
}

// unit reads a unit of length, and returns it in metres.
func (p *parser) unit() float64 {
	switch string(p.word()) {
	case "m":
	case "km":
		return 1000
	case "ft":
		return 0.3048
	case "mi":
		return 1609.34
	default:
		p.fail(failure("ERR unsupported unit provided. please use M, KM, FT, MI"))
	}
	return 1
}

func geoaddCommand(s *Session, args [][]byte) error {
	var o zaddOptions
	p := parser{rest: args[2:]}
	o.parse(&p)
	p.require(len(p.rest) > 0 && len(p.rest)%3 == 0 && (!o.ifMissing || !o.ifPresent) && countTrue(o.ifGreater, o.ifLess, o.increment) == 0, errSyntax)
	var elements []scored
	for p.more() {
		if point := p.point(); p.err == nil {
			elements = append(elements, scored{p.next(), point.Score()})
		}
	}
	if p.err != nil {
		return p.err
	}
	return s.addScored(args[1], elements, o)
}

func (s *Session) replyPoint(point geo.Point) {
	s.array(2)
	for _, degrees := range [...]float64{point.Longitude, point.Latitude} {
		text := trimDecimals(strconv.AppendFloat(make([]byte, 0, 32), degrees, 'f', longDoubleDecimals, 64))
		if s.protocol == resp.RESP3 {
			s.out = append(append(append(s.out, byte(resp.Double)), text...), '\r', '\n')
		} else {
			s.bulk(text)
		}
	}
}

func (s *Session) replyDistance(distance float64) {
	s.bulk(strconv.AppendFloat(make([]byte, 0, 32), distance, 'f', 4, 64))
}

func placesCommand(reply func(*Session, geo.Point), missing func(*Session)) handlerFunc {
	return func(s *Session, args [][]byte) error {
		z, err := read(s, args[1], noSortedSet)
		if err != nil {
			return err
		}
		s.array(len(args) - 2)
		for _, member := range args[2:] {
			if score, found := z.Score(member); found {
				reply(s, geo.FromScore(score))
			} else {
				missing(s)
			}
		}
		return nil
	}
}

func geodistCommand(s *Session, args [][]byte) error {
	unit, p := 1.0, parser{rest: args[4:]}
	if len(p.rest) == 1 {
		unit = p.unit()
	}
	if err := p.finish(); err != nil {
		return err
	}
	z, err := read(s, args[1], noSortedSet)
	if err != nil {
		return err
	}
	from, hasFrom := z.Score(args[2])
	if to, hasTo := z.Score(args[3]); hasFrom && hasTo {
		s.replyDistance(geo.Distance(geo.FromScore(from), geo.FromScore(to)) / unit)
	} else {
		s.null()
	}
	return nil
}

// geoForm is one of the commands that search an area.
type geoForm struct {
	keywords bool // the centre and the shape are options, as in GEOSEARCH
	byMember bool
	mayStore bool
}

type geoSearch struct {
	places                            sortedSetValue
	shape                             geo.Shape
	unit                              float64
	withDistance, withHash, withPoint bool
	order                             int // 1 for nearest first, -1 for farthest, 0 for none
	count                             int
	anyMatch                          bool
	store, storeDistance              bool
	target                            []byte
}

func (g *geoSearch) parseMember(p *parser) {
	score, found := g.places.Score(p.next())
	p.require(found || g.places.Len() == 0, "ERR could not decode requested zset member")
	g.shape.Center = geo.FromScore(score)
}

func (g *geoSearch) parseRadius(p *parser) {
	radius := p.floatOr("ERR need numeric radius")
	p.require(radius >= 0, "ERR radius cannot be negative")
	g.unit = p.unit()
	g.shape.Radius = radius * g.unit
}

func (g *geoSearch) parseBox(p *parser) {
	width, height := p.floatOr("ERR need numeric width"), p.floatOr("ERR need numeric height")
	p.require(width >= 0 && height >= 0, "ERR height or width cannot be negative")
	g.unit = p.unit()
	g.shape.Box, g.shape.Width, g.shape.Height = true, width*g.unit, height*g.unit
}

func (g *geoSearch) parseOptions(p *parser, form geoForm, name []byte) {
	var fromMember, fromPoint, byRadius bool
	for p.more() {
		switch word := string(p.word()); {
		case word == "withdist":
			g.withDistance = true
		case word == "withhash":
			g.withHash = true
		case word == "withcoord":
			g.withPoint = true
		case word == "any":
			g.anyMatch = true
		case word == "asc":
			g.order = 1
		case word == "desc":
			g.order = -1
		case word == "count":
			g.count = p.int()
			p.require(g.count > 0, "ERR COUNT must be > 0")
		case (word == "store" || word == "storedist") && form.mayStore && !form.keywords:
			g.store, g.storeDistance, g.target = true, word == "storedist", p.next()
		case !form.keywords:
			p.fail(errSyntax)
		case word == "storedist" && form.mayStore:
			g.storeDistance = true
		case word == "frommember" && !fromPoint:
			fromMember = true
			g.parseMember(p)
		case word == "fromlonlat" && !fromMember && len(p.rest) >= 2:
			fromPoint, g.shape.Center = true, p.point()
		case word == "byradius" && !g.shape.Box && len(p.rest) >= 2:
			byRadius = true
			g.parseRadius(p)
		case word == "bybox" && !byRadius && len(p.rest) >= 3:
			g.parseBox(p)
		default:
			p.fail(errSyntax)
		}
	}
	switch {
	case g.store && (g.withDistance || g.withHash || g.withPoint):
		what := nameOf([]choice[bool]{{"GEOSEARCHSTORE", true}, {"STORE option in GEORADIUS", false}}, form.keywords)
		p.fail(failuref("ERR %s is not compatible with WITHDIST, WITHHASH and WITHCOORD options", what))
	case form.keywords && !fromMember && !fromPoint:
		p.fail(failuref("ERR exactly one of FROMMEMBER or FROMLONLAT can be specified for %s", name))
	case form.keywords && !byRadius && !g.shape.Box:
		p.fail(failuref("ERR exactly one of BYRADIUS and BYBOX can be specified for %s", name))
	}
	p.require(!g.anyMatch || g.count > 0, "ERR the ANY argument requires COUNT argument")
}

type geoMatch struct {
	scored
	distance float64 // in the search's unit
	index    int     // in the order of finding, which settles ties
}

func (g *geoSearch) matches() (matches []geoMatch) {
	for _, scores := range g.shape.Ranges(make([]geo.ScoreRange, 0, 9)) {
		span := g.places.ScoreSpan(zset.ScoreBound{Score: scores.Low}, zset.ScoreBound{Score: scores.High, Exclusive: true})
		for member, score := range g.places.Range(span, false) {
			if g.anyMatch && len(matches) == g.count {
				break
			}
			if distance, inside := g.shape.Contains(geo.FromScore(score)); inside {
				matches = append(matches, geoMatch{scored{member, score}, distance / g.unit, len(matches)})
			}
		}
	}
	if g.order == 0 && g.count > 0 && !g.anyMatch {
		g.order = 1
	}
	if g.order != 0 {
		matches = least(matches, cmp.Or(g.count, len(matches)), func(a, b geoMatch) int {
			return cmp.Or(g.order*cmp.Compare(a.distance, b.distance), a.index-b.index)
		})
	}
	return matches
}

func (form geoForm) run(s *Session, args [][]byte) error {
	var g geoSearch
	p := parser{rest: args[1:]}
	if form.keywords && form.mayStore {
		g.store, g.target = true, p.next()
	}
	g.places, p.err = read(s, p.next(), noSortedSet)
	switch {
	case form.byMember && g.places.Len() == 0: // Redis then does not look at the radius
		p.take(3)
	case form.byMember:
		g.parseMember(&p)
		g.parseRadius(&p)
	case !form.keywords:
		g.shape.Center = p.point()
		g.parseRadius(&p)
	}
	if g.parseOptions(&p, form, args[0]); p.err != nil {
		return p.err
	}
	var matches []geoMatch
	if g.places.Len() > 0 {
		matches = g.matches()
	}
	if g.store {
		result := new(zset.Set)
		for _, match := range matches {
			if g.storeDistance {
				match.score = match.distance
			}
			result.Insert(match.member, match.score, s.engine.config.sortedSet)
		}
		event := nameOf([]choice[bool]{{"geosearchstore", true}, {"georadiusstore", false}}, form.keywords)
		s.storeResult(g.target, sortedSetValue{result}, result.Len(), eventSortedSet, event)
		return nil
	}
	s.array(len(matches))
	for _, match := range matches {
		if extras := countTrue(g.withDistance, g.withHash, g.withPoint); extras > 0 {
			s.array(1 + extras)
		}
		if s.bulk(match.member); g.withDistance {
			s.replyDistance(match.distance)
		}
		if g.withHash {
			s.int64(int64(match.score))
		}
		if g.withPoint {
			s.replyPoint(geo.FromScore(match.score))
		}
	}
	return nil
}
