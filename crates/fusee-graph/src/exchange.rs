//! What passes between the devices that run one program.
//!
//! An exchange only moves bytes. Whatever a collective computes, each device computes with ordinary
//! operations, so its bits do not depend on how the bytes travel.

/// What a device learns from the others. Devices are named by their positions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Exchange {
    /// `()`: this device's position, a `u32` scalar.
    Rank,
    /// `(x)`: the `x` of each member of this device's group, stacked in the group's order along a
    /// new first dimension.
    Gather {
        /// All of one length. Each device is in exactly one.
        groups: Vec<Vec<usize>>,
    },
    /// `(x)`: `x` has a row for each member of this device's group, which gets it. The result has
    /// the row that came from each.
    Swap {
        /// All of one length. Each device is in exactly one.
        groups: Vec<Vec<usize>>,
    },
    /// `(x)`: the `x` of another device.
    Permute {
        /// For each device, the one whose `x` it gets. One may serve several.
        sources: Vec<usize>,
    },
    /// `(x)`: a token. Each source posts `x` to its target, and does not wait for it to be taken.
    Send(Channel),
    /// `(x)`: on a target, the oldest tensor that its source has posted. Elsewhere, `x`.
    Receive(Channel),
}

/// What joins a send to a receive.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Channel {
    /// The same for both.
    pub number: u64,
    /// Each source with its target. No device is a target twice.
    pub pairs: Vec<[usize; 2]>,
}

/// One device's part in an exchange. All pieces are of one size.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Routes {
    /// The size of a piece.
    pub bytes: usize,
    /// Each other device that gets a piece of the operand, with the piece's offset.
    pub sends: Vec<(usize, usize)>,
    /// Each other device that gives a piece of the result, with the piece's offset.
    pub receives: Vec<(usize, usize)>,
    /// The offsets, in the operand and in the result, of the piece that stays.
    pub stays: Option<[usize; 2]>,
}

impl Exchange {
    /// The name in text forms.
    pub fn name(&self) -> &'static str {
        match self {
            Exchange::Rank => "rank",
            Exchange::Gather { .. } => "all_gather",
            Exchange::Swap { .. } => "all_to_all",
            Exchange::Permute { .. } => "permute",
            Exchange::Send(_) => "send",
            Exchange::Receive(_) => "receive",
        }
    }

    /// The channel of a send or a receive. These have effects, and so keep their order.
    pub fn channel(&self) -> Option<&Channel> {
        match self {
            Exchange::Send(channel) | Exchange::Receive(channel) => Some(channel),
            _ => None,
        }
    }

    /// Whether it can run on this many devices.
    pub fn suits(&self, devices: usize) -> bool {
        match self {
            Exchange::Rank => true,
            Exchange::Gather { groups } | Exchange::Swap { groups } => {
                groups.len() * groups[0].len() == devices
            }
            Exchange::Permute { sources } => sources.len() == devices,
            Exchange::Send(channel) | Exchange::Receive(channel) => {
                channel.pairs.as_flattened().iter().all(|&device| device < devices)
            }
        }
    }

    /// What the device at position `own` does, if the operand has this many `bytes`.
    pub fn routes(&self, own: usize, bytes: usize) -> Routes {
        let mut routes = Routes { bytes, ..Routes::default() };
        match self {
            Exchange::Rank => {}
            Exchange::Gather { groups } | Exchange::Swap { groups } => {
                let swaps = matches!(self, Exchange::Swap { .. });
                routes.bytes /= if swaps { groups[0].len() } else { 1 };
                let group = groups.iter().find(|group| group.contains(&own));
                for (place, &member) in group.into_iter().flatten().enumerate() {
                    let to = place * routes.bytes;
                    let from = if swaps { to } else { 0 };
                    if member == own {
                        routes.stays = Some([from, to]);
                    } else {
                        routes.sends.push((member, from));
                        routes.receives.push((member, to));
                    }
                }
            }
            Exchange::Permute { sources } => {
                let targets = (0..sources.len()).filter(|&to| to != own && sources[to] == own);
                routes.sends.extend(targets.map(|target| (target, 0)));
                match sources[own] {
                    source if source == own => routes.stays = Some([0, 0]),
                    source => routes.receives.push((source, 0)),
                }
            }
            Exchange::Send(Channel { pairs, .. }) => {
                routes.sends.extend(pairs.iter().filter(|p| p[0] == own).map(|p| (p[1], 0)));
            }
            Exchange::Receive(Channel { pairs, .. }) => {
                routes.receives.extend(pairs.iter().filter(|p| p[1] == own).map(|p| (p[0], 0)));
                routes.stays = routes.receives.is_empty().then_some([0, 0]);
            }
        }
        routes
    }
}
