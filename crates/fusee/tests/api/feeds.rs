//! Infeed and outfeed, while a loop runs.

use std::thread;

use fusee::{Builder, Device, ErrorKind, Executable, Program, Result};

use crate::{assert_refused, device, i32s};

/// Takes `i32[4]` `count` times, or as often as its argument says, and gives the running total after each.
fn running_total(device: &Device, count: Option<i32>) -> Result<Executable> {
    let mut b = Builder::new("running_total");
    let count = match count {
        Some(count) => b.scalar(count)?,
        None => b.parameter(&i32s(&[]))?,
    };
    let (zero, one, zeros) = (b.scalar(0)?, b.scalar(1)?, b.constant(&[4], &[0; 4])?);
    let [_, total] = b.while_loop(
        [zero, zeros],
        |b, [trip, _]| b.lt(trip, count),
        |b, [trip, total]| {
            let term = b.infeed(&i32s(&[4]))?;
            let total = b.add(total, term)?;
            b.outfeed(total)?;
            Ok([b.add(trip, one)?, total])
        },
    )?;
    device.compile(&b.finish(&[total])?)
}

fn start(device: &Device, count: i32) -> Result<fusee::Buffer> {
    Ok(running_total(device, None)?.run(&[&device.upload(&[], &[count])?])?.remove(0))
}

#[test]
fn a_loop_trades_ten_thousand_buffers_with_another_thread() -> Result<()> {
    const COUNT: i32 = 10_000;
    let device = device();
    let total = start(&device, COUNT)?;
    let trade = move || {
        for n in 1..=COUNT {
            device.infeed().push(device.upload(&[4], &[1, n, -n, 0])?)?;
            let (reply, sum) = (device.outfeed().pop()?.unwrap(), n * (n + 1) / 2);
            assert_eq!(reply.to_vec::<i32>()?, [n, sum, -sum, 0]);
        }
        Result::<()>::Ok(())
    };
    thread::spawn(trade).join().unwrap()?;
    assert_eq!(total.to_vec::<i32>()?, [COUNT, 50_005_000, -50_005_000, 0]);
    Ok(())
}

#[test]
fn ten_thousand_buffers_stream_through_a_loop_in_order() -> Result<()> {
    const COUNT: i32 = 10_000;
    let device = device();
    running_total(&device, Some(COUNT))?.run(&[])?;
    let produce =
        || (1..=COUNT).try_for_each(|n| device.infeed().push(device.upload(&[4], &[n; 4])?));
    thread::scope(|scope| {
        scope.spawn(|| produce().unwrap());
        let replies = (0..COUNT).map(|_| device.outfeed().pop()).collect::<Result<Vec<_>>>()?;
        for (n, reply) in (1..).zip(replies) {
            assert_eq!(reply.unwrap().to_vec::<i32>()?, [n * (n + 1) / 2; 4]);
        }
        Ok(())
    })
}

#[test]
fn a_loop_goes_on_without_its_results_and_holds_up_no_other_program() -> Result<()> {
    let device = device();
    drop(start(&device, 2)?);
    let mut b = Builder::new("long");
    let (x, limit) = (b.parameter(&i32s(&[]))?, b.scalar(100)?);
    let [x] = b.while_loop([x], |b, [x]| b.lt(x, limit), |b, [x]| Ok([b.add(x, x)?]))?;
    let x = b.broadcast(x, &[4], &[])?;
    let producer = device.compile(&b.finish(&[x])?)?;
    for expected in [128, 256] {
        device.infeed().push(producer.run(&[&device.upload(&[], &[1])?])?.remove(0))?;
        assert_eq!(device.outfeed().pop()?.unwrap().to_vec::<i32>()?, [expected; 4]);
    }
    Ok(())
}

#[test]
fn calls_that_wait_for_a_feed_hold_up_neither_their_caller_nor_what_will_feed_them() -> Result<()> {
    // More than the calls that may run ahead of a device.
    const COUNT: i32 = 100;
    let device = device();
    let mut b = Builder::new("double_until_large");
    let (x, limit) = (b.parameter(&i32s(&[4]))?, b.scalar(100)?);
    let is_small = |b: &mut Builder, [x]: [_; 1]| b.sum(x, &[0]).and_then(|sum| b.lt(sum, limit));
    let [x] = b.while_loop([x], is_small, |b, [x]| Ok([b.add(x, x)?]))?;
    let (grow, take) = (device.compile(&b.finish(&[x])?)?, running_total(&device, Some(1))?);

    let mut followers = Vec::new();
    for _ in 0..COUNT {
        let grown = grow.run(&[&take.run(&[])?[0]])?;
        followers.push(grow.run(&[&grown[0]])?.remove(0));
    }
    for follower in followers {
        device.infeed().push(grow.run(&[&device.upload(&[4], &[3; 4])?])?.remove(0))?;
        assert_eq!(follower.to_vec::<i32>()?, [48; 4]);
    }
    Ok(())
}

#[test]
fn a_wrong_buffer_shows_both_shapes_to_all_who_wait() -> Result<()> {
    let device = device();
    let total = start(&device, 1)?;
    device.infeed().push(device.upload(&[2], &[1.0f32, 2.0])?)?;
    let expected = "the infeed holds f32[2], but the program takes i32[4]";
    assert_refused(device.outfeed().pop(), expected);
    assert_refused(total.wait(), expected);
    assert_refused(device.infeed().push(crate::device().zeros(&i32s(&[4]))?), "another device");
    Ok(())
}

#[test]
fn closing_wakes_whoever_waits_and_a_reset_undoes_it() -> Result<()> {
    let device = device();
    let (infeed, outfeed) = (device.infeed(), device.outfeed());
    let total = start(&device, 2)?;
    infeed.push(device.zeros(&i32s(&[4]))?)?;
    outfeed.pop()?;
    let waiter = thread::spawn(move || outfeed.pop());
    device.outfeed().close();
    assert!(waiter.join().unwrap()?.is_none());
    infeed.close();
    assert_eq!(total.wait().unwrap_err().kind(), ErrorKind::Cancelled);
    assert_refused(infeed.push(device.zeros(&i32s(&[4]))?), "the infeed is closed");

    infeed.reset();
    infeed.push(device.zeros(&i32s(&[4]))?)?;
    assert_refused(start(&device, 1)?.wait(), "the outfeed is closed");
    device.outfeed().reset();
    infeed.push(device.upload(&[4], &[1, 2, 3, 4])?)?;
    infeed.close();
    assert_eq!(start(&device, 1)?.to_vec::<i32>()?, [1, 2, 3, 4]);
    Ok(())
}

#[test]
fn feeds_keep_their_order_as_in_the_reference() -> Result<()> {
    // Nothing but the order of the text relates these operations, and two of them are unused.
    let program = Program::from_bytes(
        r#"func.func @main() {
          %t = stablehlo.after_all : !stablehlo.token
          %a:3 = "stablehlo.infeed"(%t)
              : (!stablehlo.token) -> (tensor<i8>, tensor<0xi8>, !stablehlo.token)
          %b:2 = "stablehlo.infeed"(%t) : (!stablehlo.token) -> (tensor<i8>, !stablehlo.token)
          %c:2 = "stablehlo.infeed"(%t) : (!stablehlo.token) -> (tensor<i8>, !stablehlo.token)
          %n = stablehlo.negate %c#0 : tensor<i8>
          %d = "stablehlo.outfeed"(%n, %a#1, %t)
              : (tensor<i8>, tensor<0xi8>, !stablehlo.token) -> !stablehlo.token
          %e = "stablehlo.outfeed"(%a#0, %t) : (tensor<i8>, !stablehlo.token) -> !stablehlo.token
          return
        }"#,
    )?;
    let (device, mut feeds) = (device(), fusee_reference::Feeds::default());
    for (dims, elements) in [(&[][..], &[1i8][..]), (&[0], &[]), (&[], &[2]), (&[], &[3])] {
        let buffer = device.upload(dims, elements)?;
        feeds.infeed.push_back(fusee::internal::download(&buffer)?);
        device.infeed().push(buffer)?;
    }
    let graph = &fusee::internal::graph_of(&program).graph;
    fusee_reference::run_with_feeds(fusee_reference::Sums::RoundedOnce, graph, &[], &mut feeds)?;
    device.compile(&program)?.run(&[])?;
    assert_eq!(feeds.outfeed.len(), 3);
    for (reference, expected) in feeds.outfeed.iter().zip([&[253][..], &[], &[1]]) {
        assert_eq!(reference.bytes(), expected);
        assert_eq!(device.outfeed().pop()?.unwrap().to_bytes()?, expected);
    }
    Ok(())
}
