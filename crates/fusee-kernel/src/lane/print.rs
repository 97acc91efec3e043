//! The text form of a function. Varying registers are written `v1`, and uniform ones `u1`.

use std::fmt::{self, Formatter};

use super::{Access, Base, Expr, Function, Kind, Mask, Reg, Stmt};

impl fmt::Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Function { arguments, width, warps, tasks, scratch, .. } = self;
        writeln!(
            f,
            "kernel arguments={arguments} tasks={tasks} warps={warps} width={width} scratch={scratch}"
        )?;
        self.print_block(f, &self.body, 1)
    }
}

impl Function {
    fn name(&self, reg: Reg) -> String {
        let ty = self.ty(reg);
        match (self.constant(reg), ty.kind) {
            (None, _) => format!("{}{}", if ty.varying { 'v' } else { 'u' }, reg.index()),
            (Some(bits), Kind::Bool) => (bits != 0).to_string(),
            (Some(bits), Kind::I32) => (bits as i32).to_string(),
            (Some(bits), Kind::I64) => (bits as i64).to_string(),
            (Some(bits), Kind::F32) => format!("{:?}", f32::from_bits(bits as u32)),
            (Some(bits), Kind::F64) => format!("{:?}", f64::from_bits(bits)),
        }
    }

    fn names(&self, regs: impl IntoIterator<Item = Reg>) -> String {
        regs.into_iter().map(|reg| self.name(reg)).collect::<Vec<_>>().join(", ")
    }

    fn address(&self, access: &Access) -> String {
        let base =
            if let Base::Global(base) = access.base { self.name(base) } else { "scratch".into() };
        let index = access.index.map(|index| format!("{}*{}", self.name(index), access.scale));
        let lane = (access.stride != 0).then(|| format!("lane*{}", access.stride));
        let offset = (access.offset != 0).then(|| access.offset.to_string());
        let terms: Vec<String> = [Some(base), index, lane, offset].into_iter().flatten().collect();
        let mask = match access.mask {
            Mask::All => String::new(),
            Mask::First(count) => format!(" first {count}"),
            Mask::Where(mask) => format!(" where {}", self.name(mask)),
        };
        let order = if access.relaxed { "relaxed " } else { "" };
        format!("{order}b{} [{}]{mask}", access.size * 8, terms.join(" + "))
    }

    fn print_block(&self, f: &mut Formatter<'_>, block: &[Stmt], depth: usize) -> fmt::Result {
        let indent = "  ".repeat(depth);
        let list = |regs: &[Reg]| self.names(regs.iter().copied());
        for stmt in block {
            f.write_str(&indent)?;
            match stmt {
                Stmt::Let(reg, expr) => {
                    let (name, kind) = (self.name(*reg), self.ty(*reg).kind);
                    writeln!(
                        f,
                        "{name}: {kind:?} = {} {}",
                        mnemonic(*expr),
                        list(&expr.operands())
                    )?;
                }
                Stmt::Load(parts, access) => {
                    let kind = self.ty(parts[0]).kind;
                    writeln!(f, "{}: {kind:?} = Load {}", list(parts), self.address(access))?;
                }
                Stmt::Store(parts, access) => {
                    writeln!(f, "Store {} = {}", self.address(access), list(parts))?
                }
                Stmt::Ticket(reg, access) => {
                    writeln!(f, "{}: I32 = Ticket {}", self.name(*reg), self.address(access))?
                }
                Stmt::Loop(repeated) => {
                    let carried = || repeated.carried.iter();
                    let current = self.names(carried().map(|c| c.current));
                    writeln!(f, "Loop {current} = {}", self.names(carried().map(|c| c.init)))?;
                    self.print_block(f, &repeated.body, depth + 1)?;
                    let next = self.names(carried().map(|c| c.next));
                    writeln!(f, "{indent}  Next {next} while {}", self.name(repeated.repeat))?;
                }
                Stmt::If(branch) => {
                    writeln!(
                        f,
                        "If {} gives ({})",
                        self.name(branch.condition),
                        list(&branch.results)
                    )?;
                    self.print_block(f, &branch.then.body, depth + 1)?;
                    writeln!(f, "{indent}  Yield {}\n{indent}Else", list(&branch.then.yields))?;
                    self.print_block(f, &branch.otherwise.body, depth + 1)?;
                    writeln!(f, "{indent}  Yield {}", list(&branch.otherwise.yields))?;
                }
                Stmt::Multiply(product) => {
                    let place = |at: super::Panels| {
                        format!("scratch[{} + {}]", self.name(at.index), at.offset)
                    };
                    let lhs =
                        product.lhs.panels().map_or_else(|| list(product.lhs.registers()), place);
                    let (results, sums, rhs) =
                        (list(&product.results), list(&product.sums), place(product.rhs));
                    writeln!(
                        f,
                        "{results} = Multiply {:?} ({sums}) + ({lhs}) * {rhs}",
                        product.factors
                    )?;
                }
                Stmt::MultiplyInWarp(product) => {
                    let [results, lhs, rhs, sums] =
                        [&product.results[..], &product.lhs, &product.rhs, &product.sums].map(list);
                    writeln!(
                        f,
                        "{results} = MultiplyInWarp {:?} ({lhs}) ({rhs}) ({sums})",
                        product.factors
                    )?;
                }
                Stmt::Fetch(accesses) => {
                    let [to, from] = &**accesses;
                    writeln!(f, "Fetch {} = {}", self.address(to), self.address(from))?;
                }
                Stmt::Increment(access) => writeln!(f, "Increment {}", self.address(access))?,
                Stmt::Arrive | Stmt::WarpBarrier | Stmt::Barrier | Stmt::Call(_) => {
                    writeln!(f, "{stmt:?}")?
                }
            }
        }
        Ok(())
    }
}

fn mnemonic(expr: Expr) -> String {
    match expr {
        Expr::Argument(_) | Expr::Task | Expr::Warp | Expr::Lane => format!("{expr:?}"),
        Expr::Splat(_) => "Splat".into(),
        Expr::Unary(op, _) => format!("{op:?}"),
        Expr::Binary(op, ..) => format!("{op:?}"),
        Expr::Fma(..) => "Fma".into(),
        Expr::Compare(relation, ..) => format!("{relation:?}"),
        Expr::Select(..) => "Select".into(),
        Expr::Cast(cast, ..) => format!("Cast.{cast:?}"),
        Expr::Shuffle(pattern, _) => format!("Shuffle.{pattern:?}"),
        Expr::Extract(_, lane) => format!("Extract({lane})"),
        Expr::Any(_) => "Any".into(),
        Expr::Ballot(_) => "Ballot".into(),
        Expr::CountOnes(_) => "CountOnes".into(),
    }
}
