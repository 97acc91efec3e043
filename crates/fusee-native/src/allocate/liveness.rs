//! When each value is needed, which register would suit it, and how crowded each loop is.

use crate::code::{Code, Node, Value};

/// A position after every other.
pub const NEVER: u32 = u32::MAX;

/// One link in the list of a value's uses.
#[derive(Clone, Copy)]
struct Use {
    position: u32,
    next: u32,
}

/// What holds of one value.
#[derive(Clone, Copy)]
struct Life {
    end: u32,
    /// The first and last links of its uses. The first moves on as the allocator does.
    first: u32,
    last: u32,
    hint: Value,
}

/// The demand for registers in one loop.
#[derive(Clone, Copy, Default)]
pub struct Demand {
    /// For each class, the most values defined in the loop that are live at once.
    pub pressure: [u32; 3],
    pub has_inner_loop: bool,
}

/// The result of the analysis.
pub struct Liveness {
    lives: Vec<Life>,
    uses: Vec<Use>,
    pub demands: Vec<Demand>,
}

impl Liveness {
    pub fn new<Op>(code: &Code<Op>) -> Liveness {
        let life = |end| Life { end, first: 0, last: 0, hint: Value::NONE };
        let mut uses = Vec::with_capacity(2 * code.nodes.len());
        // Every list ends at link zero.
        uses.push(Use { position: NEVER, next: 0 });
        let mut liveness = Liveness {
            lives: code.values.iter().map(|info| life(info.position)).collect(),
            uses,
            demands: vec![Demand::default(); code.loops.len()],
        };
        liveness.find_uses(code);
        if !code.loops.is_empty() {
            liveness.find_demands(code);
        }
        if !code.loops.is_empty() || !code.branches.is_empty() {
            liveness.find_hints(code);
        }
        liveness
    }

    /// The last position that needs `value`. A loop needs what it uses from outside until it ends.
    pub fn end(&self, value: Value) -> u32 {
        self.lives[value.index()].end
    }

    /// The carried or merged value that `value` flows into, whose register it had best be in.
    pub fn hint(&self, value: Value) -> Value {
        self.lives[value.index()].hint
    }

    /// The first use after `position`, which must not fall from one call to the next.
    pub fn next_use(&mut self, value: Value, position: u32) -> u32 {
        let first = &mut self.lives[value.index()].first;
        while self.uses[*first as usize].position <= position {
            *first = self.uses[*first as usize].next;
        }
        self.uses[*first as usize].position
    }

    fn find_uses<Op>(&mut self, code: &Code<Op>) {
        let mut open: Vec<(u32, u32)> = Vec::new();
        for (position, node) in code.nodes.iter().enumerate() {
            code.reads(position, |value| {
                let (life, link) = (&mut self.lives[value.index()], self.uses.len() as u32);
                let defined = code.values[value.index()].position;
                let outermost = open.get(open.partition_point(|&(start, _)| start <= defined));
                life.end = outermost.map_or(position as u32, |&(_, end)| end);
                match life.last {
                    0 => life.first = link,
                    last => self.uses[last as usize].next = link,
                }
                life.last = link;
                self.uses.push(Use { position: position as u32, next: 0 });
            });
            match *node {
                Node::Loop(id) => open.push((code.loops[id].start, code.loops[id].end)),
                Node::Repeat(_) => drop(open.pop()),
                _ => {}
            }
        }
    }

    fn find_demands<Op>(&mut self, code: &Code<Op>) {
        let mut changes = vec![[0i32; 3]; code.nodes.len()];
        for (info, life) in code.values.iter().zip(&self.lives) {
            if info.constant.is_none() {
                changes[info.position as usize][info.class as usize] += 1;
                changes[life.end as usize][info.class as usize] -= 1;
            }
        }
        let (mut live, mut peak) = ([0; 3], [0; 3]);
        // For each open loop: its number, what lives through it, and the peak before it.
        let mut open: Vec<(usize, [i32; 3], [i32; 3])> = Vec::new();
        let most = |a: [i32; 3], b: [i32; 3]| std::array::from_fn(|class| a[class].max(b[class]));
        for (position, (node, change)) in code.nodes.iter().zip(changes).enumerate() {
            live = std::array::from_fn(|class| live[class] + change[class]);
            match *node {
                Node::Loop(id) => {
                    let mut through = live;
                    for carried in &code.loops[id].carried {
                        let class = code.values[carried.current.index()].class;
                        through[class as usize] -=
                            i32::from(self.end(carried.current) > position as u32);
                    }
                    if let Some(&(outer, ..)) = open.last() {
                        self.demands[outer].has_inner_loop = true;
                    }
                    open.push((id, through, peak));
                    peak = live;
                }
                Node::Repeat(_) => {
                    let (id, through, before) = open.pop().expect("loops nest");
                    self.demands[id].pressure =
                        std::array::from_fn(|class| (peak[class] - through[class]) as u32);
                    peak = most(peak, before);
                }
                _ => {}
            }
            peak = most(peak, live);
        }
    }

    fn find_hints<Op>(&mut self, code: &Code<Op>) {
        for (position, node) in code.nodes.iter().enumerate().rev() {
            // Only a value that ends here can leave its register to another.
            let mut suggest = |value: Value, hint: Value| {
                let life = &mut self.lives[value.index()];
                if life.end == position as u32 && !life.hint.exists() {
                    life.hint = hint;
                }
            };
            match *node {
                Node::Inst(ref inst) if inst.tied != 0 => {
                    let hint = self.hint(inst.result);
                    for (slot, input) in inst.inputs.into_iter().enumerate() {
                        if inst.tied >> slot & 1 != 0 && self.end(input) == position as u32 {
                            self.lives[input.index()].hint = hint;
                        }
                    }
                }
                Node::Loop(id) => {
                    code.loops[id].carried.iter().for_each(|c| suggest(c.init, c.current));
                    for carried in &code.loops[id].carried {
                        self.lives[carried.current.index()].hint = self.hint(carried.result);
                    }
                }
                Node::Repeat(id) => {
                    code.loops[id].carried.iter().for_each(|c| suggest(c.next, c.current));
                }
                Node::SecondArm(id) => {
                    code.branches[id].merges.iter().for_each(|m| suggest(m.from[0], m.result));
                }
                Node::Join(id) => {
                    code.branches[id].merges.iter().for_each(|m| suggest(m.from[1], m.result));
                }
                _ => {}
            }
        }
    }
}
